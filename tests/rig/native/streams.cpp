// Streams, and the events that order them.
#include "streams.h"

#include <thread>
#include <vector>

#include "common.h"
#include "devices.h"
#include "graphs.h"

namespace rig {
namespace {

// Nothing here is ever destroyed: a stream's thread may still be busy when the process exits.
std::mutex registry_mutex;
auto& all_streams = *new std::vector<Stream*>;
Stream* default_streams[kMaxDevices];

// What an event stands for: the last place where it was recorded.
struct Recording {
  std::shared_ptr<Milestone> milestone;
  Graph* capture = nullptr;
};

class Event {
 public:
  Recording get() {
    std::lock_guard lock(mutex_);
    return recording_;
  }
  void set(Recording recording) {
    std::lock_guard lock(mutex_);
    recording_ = std::move(recording);
  }

 private:
  std::mutex mutex_;
  Recording recording_;
};

// Shared, because a graph may outlive the handle of an event that it records.
using EventHandle = std::shared_ptr<Event>;
EventHandle& event_of(cudaEvent_t handle) { return *reinterpret_cast<EventHandle*>(handle); }

bool is_complete(const Recording& recording) {
  return !recording.milestone || recording.milestone->is_passed;
}

cudaError_t check_host_may_ask(const Recording& recording) {
  if (!recording.capture) return check_no_capture_forbids();
  recording.capture->is_invalid = true;
  return fail(cudaErrorCapturedEvent);
}

cudaError_t check_not_capturing(const Stream& stream) {
  Graph* capture = stream.capture;
  if (!capture) return cudaSuccess;
  capture->is_invalid = true;
  return fail(cudaErrorStreamCaptureUnsupported);
}

}  // namespace

void Stream::submit(Task task) {
  submit_with_stream([task](Stream& stream) { stream.push(task); });
}

void Stream::submit_with_stream(std::function<void(Stream&)> queue_on) {
  if (Graph* graph = capture) return graph->add(std::move(queue_on));
  queue_on(*this);
}

std::shared_ptr<Milestone> Stream::add_milestone() {
  auto milestone = std::make_shared<Milestone>();
  push([milestone] {
    milestone->passed_at = now_in_seconds();
    milestone->is_passed = true;
  });
  return milestone;
}

void Stream::wait_for(std::shared_ptr<Milestone> milestone) {
  if (!milestone || milestone->is_passed) return;
  push([milestone] { sleep_until([&] { return milestone->is_passed.load(); }); });
}

void Stream::synchronize() const {
  const long target = queued_;
  block_host_until([&] { return finished_ >= target; });
}

void Stream::push(Task task) {
  std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  // torch makes its streams by the hundred, and uses few of them.
  if (queued_++ == 0) std::thread(&Stream::work, this).detach();
  has_tasks_.notify_one();
}

void Stream::work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    has_tasks_.wait(lock, [&] { return !tasks_.empty(); });
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    ++finished_;
  }
}

Stream& stream_of(cudaStream_t handle, int device) {
  if (handle && handle != cudaStreamLegacy && handle != cudaStreamPerThread) {
    return *reinterpret_cast<Stream*>(handle);
  }
  std::lock_guard lock(registry_mutex);
  Stream*& stream = default_streams[device];
  if (!stream) stream = all_streams.emplace_back(new Stream(device));
  return *stream;
}

Stream& stream_of(cudaStream_t handle) { return stream_of(handle, current_device()); }

}  // namespace rig

using namespace rig;

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t* handle) {
  RIG_TRY(use_current_device());
  std::lock_guard lock(registry_mutex);
  *handle = reinterpret_cast<cudaStream_t>(all_streams.emplace_back(new Stream(current_device())));
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned) {
  return cudaStreamCreate(handle);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned, int) {
  return cudaStreamCreate(handle);
}

cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -3;
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) {
  *priority = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  RIG_TRY(check_not_capturing(stream_of(handle)));
  RIG_TRY(check_no_capture_forbids());
  return stream_of(handle).is_idle() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  RIG_TRY(check_not_capturing(stream_of(handle)));
  RIG_TRY(check_no_capture_forbids());
  stream_of(handle).synchronize();
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  RIG_TRY(use_current_device());
  std::unique_lock lock(registry_mutex);
  const std::vector<Stream*> streams = all_streams;
  lock.unlock();
  for (const Stream* stream : streams) {
    if (stream->device != current_device()) continue;
    RIG_TRY(check_not_capturing(*stream));
    stream->synchronize();
  }
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* argument) {
  stream_of(handle).submit([=] { function(argument); });
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* handle) {
  RIG_TRY(use_current_device());
  *handle = reinterpret_cast<cudaEvent_t>(new EventHandle(new Event));
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned) {
  return cudaEventCreate(handle);
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  delete &event_of(handle);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t on, unsigned flags) {
  Stream& stream = stream_of(on);
  const EventHandle event = event_of(handle);
  if (stream.capture && !(flags & cudaEventRecordExternal)) {
    event->set({nullptr, stream.capture});  // only an edge of the graph
  } else {
    stream.submit_with_stream([event](Stream& real) { event->set({real.add_milestone()}); });
  }
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t on) {
  return cudaEventRecordWithFlags(handle, on, 0);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t waiter, cudaEvent_t handle, unsigned) {
  Stream& stream = stream_of(waiter);
  const Recording recording = event_of(handle)->get();
  if (recording.capture) {
    recording.capture->join(stream);
  } else {
    stream.submit_with_stream([=](Stream& real) { real.wait_for(recording.milestone); });
  }
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  const Recording recording = event_of(handle)->get();
  RIG_TRY(check_host_may_ask(recording));
  return is_complete(recording) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  const Recording recording = event_of(handle)->get();
  RIG_TRY(check_host_may_ask(recording));
  block_host_until([&] { return is_complete(recording); });
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Recording first = event_of(start)->get(), last = event_of(end)->get();
  if (!first.milestone || !last.milestone) return fail(cudaErrorInvalidResourceHandle);
  if (!is_complete(first) || !is_complete(last)) return cudaErrorNotReady;
  *milliseconds = (last.milestone->passed_at - first.milestone->passed_at) * 1e3;
  return cudaSuccess;
}

}  // extern "C"
