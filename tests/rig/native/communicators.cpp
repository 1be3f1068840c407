// Making, splitting and ending communicators, and moving bytes through them.
#include "communicators.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstring>

#include "common.h"
#include "devices.h"

namespace rig {
namespace {

constexpr int kFirstVersionThatSharesGpus = NCCL_VERSION(2, 30, 0);

char last_error[256];

int version() { return setting("RIG_NCCL_VERSION", NCCL_VERSION_CODE); }

// Blocks the host until every rank has given its value.
template <class Value>
std::vector<Value> gather_from_all(const ncclComm& comm, Value own) {
  std::vector<Value> values(comm.size);
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < comm.size; ++peer) {
    auto *from = reinterpret_cast<char*>(&own), *to = reinterpret_cast<char*>(&values[peer]);
    transfers.push_back({comm.pipe(kSetup, comm.rank, peer), from, sizeof own, true});
    transfers.push_back({comm.pipe(kSetup, peer, comm.rank), to, sizeof own, false});
  }
  comm.complete(transfers);
  return values;
}

Pipe* map_pipes(const std::string& path, int ranks) {
  const size_t bytes = sizeof(Pipe) * kChannelCount * ranks * ranks;
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return nullptr;
  void* memory = MAP_FAILED;
  if (ftruncate(file, bytes) == 0) {
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  close(file);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_RANDOM);  // most of the file is never touched: do not read ahead
  return static_cast<Pipe*>(memory);
}

// Ranks with different values of NCCL_HOSTID count as being on different machines.
size_t identity_of_gpu(int device) {
  const char* host = std::getenv("NCCL_HOSTID");
  return std::hash<std::string>()(host ? host : "") + physical_gpu(device);
}

ncclResult_t join(ncclComm_t* result, const std::string& path, int size, int rank, int device) {
  auto* comm = new ncclComm{rank, size, device, path, map_pipes(path, size)};
  if (!comm->pipes) return refuse(ncclSystemError, path + ": " + std::strerror(errno));
  const auto gpus = gather_from_all(*comm, identity_of_gpu(device));
  unlink(path.c_str());

  const bool may_share =
      version() >= kFirstVersionThatSharesGpus && setting("NCCL_MULTI_RANK_GPU_ENABLE", 0);
  if (!may_share && std::set(gpus.begin(), gpus.end()).size() < gpus.size()) {
    return refuse(ncclInvalidUsage, "Multiple Ranks are using the same GPU/Partition.");
  }
  if (setting("RIG_TRACE", 0)) std::fprintf(stderr, "rig: a communicator of %d ranks\n", size);
  usleep(setting("RIG_CONNECT_MS", 0) * 1000);
  *result = comm;
  return ncclSuccess;
}

}  // namespace

size_t Pipe::write(const char* from, size_t bytes) {
  const size_t offset = written % kCapacity;
  bytes = std::min({bytes, kCapacity - (written - consumed), kCapacity - offset});
  std::memcpy(buffer + offset, from, bytes);
  written += bytes;
  return bytes;
}

size_t Pipe::read(char* to, size_t bytes) {
  const size_t offset = consumed % kCapacity;
  bytes = std::min({bytes, written - consumed, kCapacity - offset});
  std::memcpy(to, buffer + offset, bytes);
  consumed += bytes;
  return bytes;
}

ncclResult_t refuse(ncclResult_t result, const std::string& cause) {
  std::snprintf(last_error, sizeof last_error, "%s", cause.c_str());
  return result;
}

}  // namespace rig

using namespace rig;

void ncclComm::complete(std::vector<Transfer> transfers) const {
  for (Backoff backoff; !is_aborted;) {
    std::set<std::pair<Pipe*, bool>> busy_ends;  // transfers through one end keep their order
    size_t moved = 0;
    for (auto& [pipe, data, bytes, is_send] : transfers) {
      if (!bytes || !busy_ends.emplace(pipe, is_send).second) continue;
      const size_t step = is_send ? pipe->write(data, bytes) : pipe->read(data, bytes);
      data += step;
      bytes -= step;
      moved += step;
    }
    if (busy_ends.empty()) return;
    if (moved) {
      backoff = {};
    } else {
      backoff.pause();
    }
  }
}

extern "C" {

ncclResult_t ncclGetVersion(int* code) {
  *code = version();
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t) { return last_error; }

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSystemError:
      return "unhandled system error";
    case ncclInvalidArgument:
      return "invalid argument";
    case ncclInvalidUsage:
      return "invalid usage";
    default:
      return "not supported on the rig";
  }
}

// The id is the path of the file that the ranks will share.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::snprintf(id->internal, sizeof id->internal, "/tmp/rig-nccl-%d-%.9f", getpid(),
                now_in_seconds());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return join(comm, id.internal, size, rank, current_device());
}

// This blocks even where the configuration asks for a non-blocking communicator.
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t*) {
  return ncclCommInitRank(comm, size, id, rank);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int,
                                      ncclUniqueId* ids, ncclConfig_t*) {
  return ncclCommInitRank(comm, size, ids[0], rank);
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* child,
                           ncclConfig_t*) {
  struct Choice {
    int color, key;
  };
  const auto choices = gather_from_all(*parent, Choice{color, key});
  const auto path =
      parent->path + "." + std::to_string(parent->splits++) + "-" + std::to_string(color);
  *child = nullptr;
  if (color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;
  int size = 0, rank = 0;
  for (int peer = 0; peer < parent->size; ++peer) {
    if (choices[peer].color != color) continue;
    ++size;
    rank += std::pair(choices[peer].key, peer) < std::pair(key, parent->rank);
  }
  return join(child, path, size, rank, parent->device);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const auto last = std::atomic_load(&comm->last_launch);
  block_host_until([&] { return !last || last->is_passed; });
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return ncclCommFinalize(comm); }

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->is_aborted = true;
  return ncclCommFinalize(comm);
}

// A peer that has died is not noticed, as between the GPUs of one machine.
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) { return *error = ncclSuccess; }

// Registering a buffer only makes NCCL faster.

ncclResult_t ncclCommRegister(ncclComm_t, void* buffer, size_t, void** handle) {
  *handle = buffer;
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t, void*) { return ncclSuccess; }

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  *size = comm->size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

}  // extern "C"
