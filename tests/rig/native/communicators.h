// A communicator is a set of byte pipes in shared memory, between each pair of its ranks. Nothing
// describes what the bytes are for, so a mismatch hangs or corrupts in silence, as with NCCL.
#pragma once

#include <nccl.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "streams.h"

namespace rig {

// A ring buffer with one writer and one reader. All zeros is an empty one.
struct Pipe {
  static constexpr size_t kCapacity = 1 << 18;

  // Each moves as much as it can without waiting, and returns how much that was.
  size_t write(const char* from, size_t bytes);
  size_t read(char* to, size_t bytes);

  std::atomic<size_t> written, consumed;
  std::atomic<int> connected_ends;
  char buffer[kCapacity];
};

// Each pair of ranks has a pipe in each direction for each of these.
enum Channel { kCollectives, kMessages, kSetup, kChannelCount };

struct Transfer {
  Pipe* pipe;
  char* data;
  size_t bytes;
  bool is_send;
};

// Keeps the cause for ncclGetLastError, and returns the result.
ncclResult_t refuse(ncclResult_t result, const std::string& cause);

}  // namespace rig

// Never freed: queued work may still point to one that has been aborted.
struct ncclComm {
  rig::Pipe* pipe(rig::Channel channel, int from, int to) const {
    return &pipes[(channel * size + from) * size + to];
  }

  // Makes all the transfers side by side. Returns when they are done, or after an abort.
  void complete(std::vector<rig::Transfer> transfers) const;

  int rank, size, device;
  std::string path;
  rig::Pipe* pipes;
  int splits = 0;
  std::atomic<bool> is_aborted{false};
  std::set<std::pair<rig::Pipe*, bool>> connected;  // with whether this rank is the sender
  std::map<int, std::function<double()>> premul_factors;  // by ncclRedOp_t
  int next_reduce_op = ncclNumOps;
  std::shared_ptr<rig::Milestone> last_launch;
};
