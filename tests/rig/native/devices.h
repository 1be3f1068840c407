// The GPUs that a process sees, and the state that the CUDA runtime keeps for each thread.
#pragma once

#include <cuda_runtime_api.h>

namespace rig {

constexpr int kMaxDevices = 64;
constexpr double kClockHertz = 2e9;

// The calling thread's device, as an index into CUDA_VISIBLE_DEVICES.
int current_device();

// The number that nvidia-smi gives to a visible device.
int physical_gpu(int device);

// As 90 for 9.0.
int compute_capability();

// Starts CUDA if need be, and makes a context on the current device.
cudaError_t use_current_device();

// Keeps an error for cudaGetLastError, and returns it.
cudaError_t fail(cudaError_t error);

}  // namespace rig

#define RIG_TRY(call) \
  if (cudaError_t error = (call)) return error
