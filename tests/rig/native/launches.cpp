// Kernel launches. The rig cannot run device code: kernels.py replaces torch's operators, and
// queues them through the last two functions here. The one real kernel that is understood is
// that of torch.cuda._sleep, so that a test keeps a GPU busy in the same way here and on hardware.
#include <cstdio>
#include <cstring>
#include <thread>
#include <unordered_map>

#include "devices.h"
#include "streams.h"

using namespace rig;

namespace {

// Filled while torch's libraries load.
auto& kernel_names = *new std::unordered_map<const void*, const char*>;
thread_local cudaStream_t configured_stream;

}  // namespace

extern "C" {

// What nvcc's generated code calls, to register its kernels and for each `kernel<<<...>>>()`.

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}

void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void**, const char* function, char*, const char* name) {
  kernel_names[function] = name;
}

unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
  configured_stream = stream;
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, cudaStream_t* stream) {
  *stream = configured_stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t,
                               cudaStream_t stream) {
  const char* name = kernel_names.at(kernel);
  if (!std::strstr(name, "spin_kernel")) {
    std::fprintf(stderr, "rig: cannot run the kernel %.200s\n", name);
    return fail(cudaErrorNoKernelImageForDevice);
  }
  const std::chrono::duration<double> time(*static_cast<int64_t*>(arguments[0]) / kClockHertz);
  stream_of(stream).submit([time] { std::this_thread::sleep_for(time); });
  return cudaSuccess;
}

// Whether work that is submitted now would start at once.
bool rigStreamIsFree(int device, cudaStream_t handle) {
  const Stream& stream = stream_of(handle, device);
  return !stream.capture && stream.is_idle();
}

// `run` is told whether this is its last time, which it never is in a graph.
void rigSubmit(int device, cudaStream_t handle, void (*run)(long, bool), long ticket) {
  Stream& stream = stream_of(handle, device);
  stream.submit([=, is_last = !stream.capture] { run(ticket, is_last); });
}

}  // extern "C"
