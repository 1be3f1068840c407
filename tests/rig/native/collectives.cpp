// Collectives, sends and receives, and the groups that launch several of them as one.
#include <cstring>
#include <optional>

#include "common.h"
#include "communicators.h"
#include "devices.h"
#include "reductions.h"

using namespace rig;

namespace {

// What one group holds for one communicator and stream. Its messages move side by side.
struct Launch {
  ncclComm* comm;
  Stream* stream;
  std::vector<Task> collectives;
  std::vector<Transfer> messages;
};

thread_local int group_depth = 0;
thread_local std::vector<Launch> pending;

Launch& launch_for(ncclComm* comm, cudaStream_t handle) {
  Stream* stream = &stream_of(handle, comm->device);
  for (Launch& launch : pending) {
    if (launch.comm == comm && launch.stream == stream) return launch;
  }
  return pending.emplace_back(Launch{comm, stream});
}

// NCCL connects two ranks at their first message, which blocks the host until both have come.
void connect_peers(const std::vector<Launch>& launches) {
  for (const Launch& launch : launches) {
    for (const Transfer& message : launch.messages) {
      const bool is_new = launch.comm->connected.emplace(message.pipe, message.is_send).second;
      message.pipe->connected_ends += is_new;
    }
  }
  for (const Launch& launch : launches) {
    for (const Transfer& message : launch.messages) {
      sleep_until([&] { return message.pipe->connected_ends == 2 || launch.comm->is_aborted; });
    }
  }
}

// The launches of one communicator run in order, even on different streams.
void queue(const Launch& launch, Stream& stream) {
  stream.wait_for(std::atomic_load(&launch.comm->last_launch));
  stream.submit([launch] {
    for (const Task& collective : launch.collectives) collective();
    launch.comm->complete(launch.messages);
  });
  std::atomic_store(&launch.comm->last_launch, stream.add_milestone());
}

ncclResult_t launch_unless_in_group() {
  if (group_depth) return ncclSuccess;
  std::vector<Launch> launches;
  launches.swap(pending);
  connect_peers(launches);
  for (const Launch& launch : launches) {
    launch.stream->submit_with_stream([launch](Stream& stream) { queue(launch, stream); });
  }
  return ncclSuccess;
}

constexpr int kEveryRank = -1;

// Every collective is this: each sender gives `count` elements to each receiver, which joins
// them in the order of ranks, or reduces them.
struct Exchange {
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  int sender = kEveryRank;
  int receiver = kEveryRank;
  bool is_input_split = false;  // each receiver gets its own part of the input
  std::optional<ncclRedOp_t> op;
};

void run(const ncclComm& comm, const Exchange& exchange, double factor) {
  const auto sends = [&](int rank) {
    return exchange.sender == kEveryRank || exchange.sender == rank;
  };
  const auto receives = [&](int rank) {
    return exchange.receiver == kEveryRank || exchange.receiver == rank;
  };
  const Arithmetic& arithmetic = arithmetic_of(exchange.type);
  const size_t bytes = exchange.count * arithmetic.element_bytes;
  const int senders = exchange.sender == kEveryRank ? comm.size : 1;

  // Not received straight into the output, which may be the input too.
  std::vector<char> received(receives(comm.rank) ? senders * bytes : 0);
  std::vector<Transfer> transfers;
  char* next = received.data();
  for (int peer = 0; peer < comm.size; ++peer) {
    if (sends(comm.rank) && receives(peer)) {
      char* part = static_cast<char*>(const_cast<void*>(exchange.input));
      if (exchange.is_input_split) part += peer * bytes;
      transfers.push_back({comm.pipe(kCollectives, comm.rank, peer), part, bytes, true});
    }
    if (sends(peer) && receives(comm.rank)) {
      transfers.push_back({comm.pipe(kCollectives, peer, comm.rank), next, bytes, false});
      next += bytes;
    }
  }
  comm.complete(transfers);

  if (received.empty() || comm.is_aborted) return;
  if (exchange.op) {
    arithmetic.reduce(exchange.output, received.data(), exchange.count, senders, *exchange.op,
                      factor);
  } else {
    std::memcpy(exchange.output, received.data(), received.size());
  }
}

ncclResult_t add_collective(ncclComm* comm, cudaStream_t stream, Exchange exchange) {
  if (exchange.count == 0) return ncclSuccess;
  const bool is_float8 = exchange.type == ncclFloat8e4m3 || exchange.type == ncclFloat8e5m2;
  if (exchange.op && is_float8 && comm->size > 1 && compute_capability() < 90) {
    return refuse(ncclInvalidArgument, "FP8 reduction support begins with sm90 capable devices.");
  }
  std::function<double()> factor = [] { return 1.0; };
  if (exchange.op >= ncclNumOps) factor = comm->premul_factors.at(*exchange.op);
  launch_for(comm, stream).collectives.push_back([=] { run(*comm, exchange, factor()); });
  return launch_unless_in_group();
}

ncclResult_t add_message(void* data, size_t count, ncclDataType_t type, int peer, ncclComm* comm,
                         cudaStream_t stream, bool is_send) {
  if (peer < 0 || peer >= comm->size) return refuse(ncclInvalidArgument, "invalid root");
  Pipe* pipe =
      is_send ? comm->pipe(kMessages, comm->rank, peer) : comm->pipe(kMessages, peer, comm->rank);
  const size_t bytes = count * arithmetic_of(type).element_bytes;
  launch_for(comm, stream).messages.push_back({pipe, static_cast<char*>(data), bytes, is_send});
  return launch_unless_in_group();
}

}  // namespace

extern "C" {

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return refuse(ncclInvalidUsage, "ncclGroupEnd: not in a group call.");
  --group_depth;
  return launch_unless_in_group();
}

// The scalar is read in the type of the data, whatever the caller has put there.
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  const auto read = arithmetic_of(type).read;
  *op = static_cast<ncclRedOp_t>(comm->next_reduce_op++);
  if (residence == ncclScalarDevice) {
    comm->premul_factors[*op] = [=] { return read(scalar); };
  } else {
    comm->premul_factors[*op] = [factor = read(scalar)] { return factor; };
  }
  return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  comm->premul_factors.erase(op);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return add_collective(comm, stream, {input, output, count, type, .op = op});
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return add_collective(comm, stream, {input, output, count, type, .receiver = root, .op = op});
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return add_collective(comm, stream,
                        {input, output, count, type, .is_input_split = true, .op = op});
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return add_collective(comm, stream, {input, output, count, type});
}

ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return add_collective(comm, stream, {input, output, count, type, .is_input_split = true});
}

ncclResult_t ncclGather(const void* input, void* output, size_t count, ncclDataType_t type,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return add_collective(comm, stream, {input, output, count, type, .receiver = root});
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return add_collective(comm, stream, {input, output, count, type, .sender = root});
}

ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(data, data, count, type, root, comm, stream);
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_message(const_cast<void*>(data), count, type, peer, comm, stream, true);
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_message(data, count, type, peer, comm, stream, false);
}

}  // extern "C"
