// A torch.distributed backend for CPU tensors. Each collective posts what others need and then
// takes what it needs itself. Posting never blocks, so no order of ranks can deadlock.

#include <numeric>

#include <pybind11/chrono.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/utils/pybind.h>

#include "mailbox.hpp"

namespace storeccl {

using namespace c10d;
using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<Work>;

WorkPtr finished(const Tensors& results) {
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  future->markCompleted(results);
  return Work::create_from_future(future);
}

// Receives in wait(), so that two ranks may both call irecv before either sends.
class PendingReceive : public Work {
 public:
  explicit PendingReceive(std::function<int()> receive) : receive_(std::move(receive)) {}

  bool wait(std::chrono::milliseconds) override {
    if (!isCompleted()) {
      sender_ = receive_();
      finish();
    }
    return true;
  }

  int sourceRank() const override {
    return sender_;
  }

 private:
  std::function<int()> receive_; // returns the sender
  int sender_ = -1;
};

at::Tensor fold(const at::Tensor& rows, at::Tensor (*step)(const at::Tensor&, const at::Tensor&)) {
  const Tensors each = rows.unbind();
  return std::accumulate(each.begin() + 1, each.end(), each.front(), step);
}

at::Tensor timesFactor(const at::Tensor& rows, const ReduceOp& op) {
  const auto& given = static_cast<const NCCLPreMulSumSupplement&>(*op.supplement_);
  return given.tensor_factor.defined() ? rows * given.tensor_factor : rows * given.double_factor;
}

// `rows` has one row for each rank.
at::Tensor reduced(at::Tensor rows, const ReduceOp& op) {
  if (rows.is_complex()) {
    return at::view_as_complex(reduced(at::view_as_real(rows), op));
  }
  const bool inexact = rows.is_floating_point();
  rows = rows.to(inexact ? at::kDouble : at::kLong); // float8 has no arithmetic of its own
  switch (op) {
    case ReduceOp::SUM: return rows.sum(0);
    case ReduceOp::PREMUL_SUM: return timesFactor(rows, op).sum(0);
    case ReduceOp::AVG: return inexact ? rows.mean(0) : rows.sum(0).floor_divide(rows.size(0));
    case ReduceOp::PRODUCT: return rows.prod(0);
    case ReduceOp::MIN: return rows.amin(0);
    case ReduceOp::MAX: return rows.amax(0);
    case ReduceOp::BAND: return fold(rows, at::bitwise_and);
    case ReduceOp::BOR: return fold(rows, at::bitwise_or);
    case ReduceOp::BXOR: return fold(rows, at::bitwise_xor);
    default: TORCH_CHECK(false, "storeccl does not support this reduce op");
  }
}

class StoreBackend : public Backend {
 public:
  StoreBackend(c10::intrusive_ptr<Store> store, int rank, int size)
      : Backend(rank, size), mailbox_(std::make_shared<Mailbox>(std::move(store))) {}

  const std::string getBackendName() const override {
    return "storeccl";
  }

  WorkPtr broadcast(Tensors& tensors, const BroadcastOptions& options) override {
    if (rank_ == options.rootRank) {
      postToAll(tensors[0]);
    }
    take(options.rootRank, tensors[0]);
    return finished(tensors);
  }

  WorkPtr allreduce(Tensors& tensors, const AllreduceOptions& options) override {
    for (const at::Tensor& tensor : tensors) {
      postToAll(tensor);
      takeReduced(tensor, options.reduceOp);
    }
    return finished(tensors);
  }

  WorkPtr allreduce_coalesced(Tensors& tensors, const AllreduceCoalescedOptions& options) override {
    return allreduce(tensors, options);
  }

  WorkPtr reduce(Tensors& tensors, const ReduceOptions& options) override {
    post(options.rootRank, tensors[0]);
    if (rank_ == options.rootRank) {
      takeReduced(tensors[0], options.reduceOp);
    }
    return finished(tensors);
  }

  WorkPtr allgather(std::vector<Tensors>& out, Tensors& in, const AllgatherOptions&) override {
    postToAll(in[0]);
    takeFromEach(out[0]);
    return finished(out[0]);
  }

  WorkPtr allgather_coalesced(
      std::vector<Tensors>& outByRank, Tensors& in, const AllgatherOptions&) override {
    for (const at::Tensor& tensor : in) {
      postToAll(tensor);
    }
    for (int rank = 0; rank < size_; ++rank) {
      for (const at::Tensor& tensor : outByRank.at(rank)) {
        take(rank, tensor);
      }
    }
    return finished({});
  }

  WorkPtr _allgather_base(at::Tensor& out, at::Tensor& in, const AllgatherOptions&) override {
    postToAll(in);
    takeFromEach(shares(out));
    return finished({out});
  }

  WorkPtr gather(std::vector<Tensors>& out, Tensors& in, const GatherOptions& options) override {
    post(options.rootRank, in[0]);
    if (rank_ != options.rootRank) {
      return finished({});
    }
    takeFromEach(out[0]);
    return finished(out[0]);
  }

  WorkPtr scatter(Tensors& out, std::vector<Tensors>& in, const ScatterOptions& options) override {
    if (rank_ == options.rootRank) {
      postToEach(in[0]);
    }
    take(options.rootRank, out[0]);
    return finished(out);
  }

  WorkPtr reduce_scatter(
      Tensors& out, std::vector<Tensors>& in, const ReduceScatterOptions& options) override {
    postToEach(in[0]);
    takeReduced(out[0], options.reduceOp);
    return finished(out);
  }

  WorkPtr _reduce_scatter_base(
      at::Tensor& out, at::Tensor& in, const ReduceScatterOptions& options) override {
    postToEach(shares(in));
    takeReduced(out, options.reduceOp);
    return finished({out});
  }

  WorkPtr alltoall(Tensors& out, Tensors& in, const AllToAllOptions&) override {
    postToEach(in);
    takeFromEach(out);
    return finished(out);
  }

  WorkPtr alltoall_base(
      at::Tensor& out,
      at::Tensor& in,
      std::vector<int64_t>& outRows,
      std::vector<int64_t>& inRows,
      const AllToAllOptions&) override {
    postToEach(shares(in, inRows));
    takeFromEach(shares(out, outRows));
    return finished({out});
  }

  WorkPtr barrier(const BarrierOptions&) override {
    Tensors nothing{at::empty({0})};
    return allreduce(nothing, {});
  }

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    post(to, tensors[0], tag);
    return finished(tensors);
  }

  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    const std::string key = mailbox_->nextIncoming({from, rank_, tag});
    return c10::make_intrusive<PendingReceive>([=, mailbox = mailbox_] {
      mailbox->take(key, tensors[0]);
      return from;
    });
  }

  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    return c10::make_intrusive<PendingReceive>([=, mailbox = mailbox_, to = rank_, ranks = size_] {
      const int from = mailbox->awaitSender(ranks, to, tag);
      mailbox->take(mailbox->nextIncoming({from, to, tag}), tensors[0]);
      return from;
    });
  }

 private:
  static constexpr int kCollectiveTag = -1; // users' tags are never negative

  void post(int to, const at::Tensor& tensor, int tag = kCollectiveTag) {
    mailbox_->put(mailbox_->nextOutgoing({rank_, to, tag}), tensor);
  }

  void take(int from, const at::Tensor& tensor) {
    mailbox_->take(mailbox_->nextIncoming({from, rank_, kCollectiveTag}), tensor);
  }

  void postToAll(const at::Tensor& tensor) {
    postToEach(Tensors(size_, tensor));
  }

  void postToEach(const Tensors& tensors) {
    for (int rank = 0; rank < size_; ++rank) {
      post(rank, tensors.at(rank));
    }
  }

  void takeFromEach(const Tensors& tensors) {
    for (int rank = 0; rank < size_; ++rank) {
      take(rank, tensors.at(rank));
    }
  }

  // Takes everything before it computes, so that an error leaves no message for the next call.
  void takeReduced(const at::Tensor& result, const ReduceOp& op) {
    const at::Tensor rows = result.new_empty({size_, result.numel()});
    takeFromEach(rows.unbind());
    result.detach().copy_(reduced(rows, op).view(result.sizes()));
  }

  // One view for each rank: of the given numbers of rows, or else equal.
  Tensors shares(const at::Tensor& tensor, at::IntArrayRef rows = {}) const {
    return rows.empty() ? tensor.detach().tensor_split(size_)
                        : tensor.detach().split_with_sizes(rows);
  }

  std::shared_ptr<Mailbox> mailbox_;
};

c10::intrusive_ptr<Backend> createBackend(
    const c10::intrusive_ptr<Store>& store, int rank, int size, std::chrono::milliseconds timeout) {
  store->setTimeout(timeout);
  return c10::make_intrusive<StoreBackend>(store, rank, size);
}

} // namespace storeccl

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("create_backend", &storeccl::createBackend);
}
