// A graph is the work that was submitted during a capture. A launch queues all of it on one
// stream, in the order of submission, which respects every edge.
#pragma once

#include <thread>
#include <vector>

#include "streams.h"

namespace rig {

struct Graph {
  void add(std::function<void(Stream&)> node);
  // A stream that waits for a captured event is captured too, until the capture ends.
  void join(Stream& stream);

  cudaStreamCaptureMode mode;
  unsigned long long id;
  std::thread::id begun_by = std::this_thread::get_id();
  std::atomic<bool> is_invalid{false};
  std::vector<Stream*> streams;  // empty once the capture has ended
  std::vector<std::function<void(Stream&)>> nodes;
};

// For the calls that CUDA counts as unsafe during a capture, such as asking about an event.
// One that is forbidden fails, and spoils the capture, even if another thread makes it.
cudaError_t check_no_capture_forbids();

}  // namespace rig
