// Capturing and launching graphs. Graphs are never freed, so events may keep pointing to them.
#include "graphs.h"

#include <set>

#include "devices.h"

namespace rig {
namespace {

std::mutex capture_mutex;
auto& open_captures = *new std::set<Graph*>;
unsigned long long last_capture_id = 0;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

bool forbids_this_thread(const Graph& capture) {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return false;
  if (capture.begun_by == std::this_thread::get_id()) {
    return capture.mode != cudaStreamCaptureModeRelaxed;
  }
  return capture.mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
}

}  // namespace

void Graph::add(std::function<void(Stream&)> node) {
  std::lock_guard lock(capture_mutex);
  nodes.push_back(std::move(node));
}

void Graph::join(Stream& stream) {
  std::lock_guard lock(capture_mutex);
  if (!open_captures.count(this)) return;
  streams.push_back(&stream);
  stream.capture = this;
}

cudaError_t check_no_capture_forbids() {
  std::lock_guard lock(capture_mutex);
  for (Graph* capture : open_captures) {
    if (!forbids_this_thread(*capture)) continue;
    capture->is_invalid = true;
    return fail(cudaErrorStreamCaptureUnsupported);
  }
  return cudaSuccess;
}

}  // namespace rig

using namespace rig;

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  auto* graph = new Graph;
  graph->mode = mode;
  {
    std::lock_guard lock(capture_mutex);
    graph->id = ++last_capture_id;
    open_captures.insert(graph);
  }
  graph->join(stream_of(handle));
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* result) {
  Graph* graph = stream_of(handle).capture;
  if (!graph) return fail(cudaErrorIllegalState);
  std::lock_guard lock(capture_mutex);
  open_captures.erase(graph);
  for (Stream* stream : graph->streams) stream->capture = nullptr;
  graph->streams.clear();
  *result = graph->is_invalid ? nullptr : reinterpret_cast<cudaGraph_t>(graph);
  return *result ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* result,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
  Graph* graph = stream_of(handle).capture;
  *status = cudaStreamCaptureStatusNone;
  if (!graph) return cudaSuccess;
  *status = graph->is_invalid ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  if (id) *id = graph->id;
  if (result) *result = reinterpret_cast<cudaGraph_t>(graph);
  if (dependencies) *dependencies = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(handle, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  *count = reinterpret_cast<Graph*>(graph)->nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  *executable = reinterpret_cast<cudaGraphExec_t>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  for (const auto& node : reinterpret_cast<Graph*>(executable)->nodes) {
    stream_of(handle).submit_with_stream(node);
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }

// A user object lives as long as its graph, and so for ever.

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t, unsigned,
                                 unsigned) {
  *object = static_cast<cudaUserObject_t>(data);
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) {
  return cudaSuccess;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t, unsigned) { return cudaSuccess; }

}  // extern "C"
