// Device memory is host memory. What differs is when a copy happens, and who waits for it.
#include <cstring>
#include <map>
#include <string>

#include "devices.h"
#include "graphs.h"
#include "streams.h"

using namespace rig;

namespace {

constexpr size_t kAlignment = 512;

struct Allocation {
  size_t bytes = 0;
  cudaMemoryType type = cudaMemoryTypeUnregistered;  // pageable host memory
  int device = 0;
};

std::mutex allocations_mutex;
auto& allocations = *new std::map<const char*, Allocation>;

cudaError_t allocate(void** pointer, size_t bytes, cudaMemoryType type) {
  RIG_TRY(use_current_device());
  RIG_TRY(check_no_capture_forbids());
  if (posix_memalign(pointer, kAlignment, bytes)) return fail(cudaErrorMemoryAllocation);
  std::lock_guard lock(allocations_mutex);
  allocations[static_cast<char*>(*pointer)] = {bytes, type, current_device()};
  return cudaSuccess;
}

Allocation allocation_at(const void* pointer) {
  const auto* address = static_cast<const char*>(pointer);
  std::lock_guard lock(allocations_mutex);
  const auto next = allocations.upper_bound(address);
  if (next == allocations.begin()) return {};
  const auto& [start, allocation] = *std::prev(next);
  return address < start + allocation.bytes ? allocation : Allocation{};
}

bool is_pageable(const void* pointer) {
  return allocation_at(pointer).type == cudaMemoryTypeUnregistered;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return allocate(pointer, bytes, cudaMemoryTypeDevice);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return allocate(pointer, bytes, cudaMemoryTypeHost);
}

cudaError_t cudaFree(void* pointer) {
  if (!pointer) return use_current_device();
  RIG_TRY(cudaDeviceSynchronize());
  std::lock_guard lock(allocations_mutex);
  allocations.erase(static_cast<char*>(pointer));
  std::free(pointer);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const Allocation allocation = allocation_at(pointer);
  *attributes = {};
  attributes->type = allocation.type;
  attributes->device = allocation.device;
  return cudaSuccess;
}

// With pageable memory even the asynchronous copy reads its source at once, and blocks the host
// until its destination is written.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  if (is_pageable(from)) {
    const auto staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
    stream.submit([=] { std::memcpy(to, staged->data(), bytes); });
  } else {
    stream.submit([=] { std::memmove(to, from, bytes); });
  }
  return is_pageable(to) ? cudaStreamSynchronize(handle) : cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  RIG_TRY(cudaMemcpyAsync(to, from, bytes, kind, nullptr));
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes,
                                cudaStream_t handle) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, handle);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t handle) {
  stream_of(handle).submit([=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}

}  // extern "C"
