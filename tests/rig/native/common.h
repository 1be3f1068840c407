// Settings from the environment, and the one way to wait for another thread or process.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

namespace rig {

inline int setting(const char* name, int fallback) {
  const char* value = std::getenv(name);
  return value && *value ? std::atoi(value) : fallback;
}

inline double now_in_seconds() {
  using namespace std::chrono;
  return duration<double>(steady_clock::now().time_since_epoch()).count();
}

// Sleeps longer each time, so that a short wait is quick and a hang costs little CPU.
class Backoff {
 public:
  void pause() {
    usleep(microseconds_);
    microseconds_ = std::min(microseconds_ + microseconds_ / 4, 10'000);
  }

 private:
  int microseconds_ = 20;
};

template <class Condition>
void sleep_until(Condition is_met) {
  for (Backoff backoff; !is_met();) backoff.pause();
}

// CUDA spins while the host waits for the device. That is too costly for a small machine, so
// the rig sleeps unless RIG_SPIN is set.
template <class Condition>
void block_host_until(Condition is_met) {
  static const bool spins = setting("RIG_SPIN", 0);
  if (!spins) return sleep_until(is_met);
  while (!is_met()) sched_yield();
}

}  // namespace rig
