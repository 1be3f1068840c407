// Ordered delivery of tensors from one rank to another, through a c10d::Store.
#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace storeccl {

using Route = std::tuple<int, int, int>; // from, to, tag

class Mailbox {
 public:
  explicit Mailbox(c10::intrusive_ptr<c10d::Store> store) : store_(std::move(store)) {}

  // Sender and receiver each count the messages on a route, and so agree on every key.
  std::string nextOutgoing(const Route& route) {
    return keyOf(route, sent_[route]++);
  }

  std::string nextIncoming(const Route& route) {
    return keyOf(route, received_[route]++);
  }

  // Waits until one of the ranks below `ranks` has a message for `to`, and names it.
  int awaitSender(int ranks, int to, int tag) {
    const auto deadline = std::chrono::steady_clock::now() + store_->getTimeout();
    for (int from = 0;; from = (from + 1) % ranks) {
      const Route route{from, to, tag};
      if (store_->check({partOf(keyOf(route, received_[route]), 0)})) {
        return from;
      }
      TORCH_CHECK(std::chrono::steady_clock::now() < deadline, "no rank sent in time");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  // Never waits for the receiver.
  void put(const std::string& key, const at::Tensor& tensor) {
    const at::Tensor dense = tensor.contiguous();
    const auto* bytes = static_cast<const uint8_t*>(dense.const_data_ptr());
    forEachPart(key, dense.nbytes(), [&](const std::string& part, size_t start, size_t size) {
      store_->set(part, std::vector<uint8_t>(bytes + start, bytes + start + size));
    });
  }

  // Waits for the message, for as long as the store's timeout allows.
  void take(const std::string& key, const at::Tensor& tensor) {
    const at::Tensor dense = tensor.new_empty(tensor.sizes());
    auto* bytes = static_cast<uint8_t*>(dense.data_ptr());
    forEachPart(key, dense.nbytes(), [&](const std::string& part, size_t start, size_t size) {
      const std::vector<uint8_t> value = store_->get(part);
      TORCH_CHECK(value.size() == size, "expected ", size, " bytes but got ", value.size());
      std::copy(value.begin(), value.end(), bytes + start);
      store_->deleteKey(part);
    });
    tensor.detach().copy_(dense);
  }

 private:
  static constexpr size_t kPartBytes = 4 << 20; // a TCPStore refuses values over 8 MiB

  static std::string keyOf(const Route& route, uint64_t count) {
    const auto [from, to, tag] = route;
    return c10::str(from, ">", to, "#", tag, "/", count);
  }

  static std::string partOf(const std::string& key, size_t start) {
    return c10::str(key, "+", start);
  }

  // An empty message has one part too: its arrival is what a barrier waits for.
  template <typename Action>
  static void forEachPart(const std::string& key, size_t total, Action action) {
    for (size_t start = 0; start <= total; start += kPartBytes) {
      action(partOf(key, start), start, std::min(kPartBytes, total - start));
    }
  }

  c10::intrusive_ptr<c10d::Store> store_;
  std::map<Route, uint64_t> sent_;
  std::map<Route, uint64_t> received_;
};

} // namespace storeccl
