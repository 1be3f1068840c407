// A stream is a thread that runs tasks in order. So a call returns once it is queued.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace rig {

struct Graph;
using Task = std::function<void()>;

// A point in a stream's queue, which the stream passes once.
struct Milestone {
  std::atomic<bool> is_passed{false};
  double passed_at = 0;
};

class Stream {
 public:
  explicit Stream(int device) : device(device) {}

  // Queues a task now or, during a capture, each time that the graph is launched.
  void submit(Task task);
  // The same for work that has to know the stream which it is really queued on.
  void submit_with_stream(std::function<void(Stream&)> queue_on);

  std::shared_ptr<Milestone> add_milestone();
  void wait_for(std::shared_ptr<Milestone> milestone);

  bool is_idle() const { return finished_ == queued_; }
  void synchronize() const;

  const int device;
  std::atomic<Graph*> capture{nullptr};

 private:
  void push(Task task);
  [[noreturn]] void work();

  std::mutex mutex_;
  std::condition_variable has_tasks_;
  std::deque<Task> tasks_;
  std::atomic<long> queued_{0}, finished_{0};
};

// The null handle, and its two aliases, stand for the default stream of `device`.
Stream& stream_of(cudaStream_t handle, int device);
Stream& stream_of(cudaStream_t handle);

}  // namespace rig
