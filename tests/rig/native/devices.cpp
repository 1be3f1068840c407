// Starting CUDA, choosing and describing devices, and errors.
#include "devices.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "common.h"

namespace rig {
namespace {

constexpr size_t kMemoryBytes = size_t{8} << 30;

thread_local int thread_device = 0;
thread_local cudaError_t thread_error = cudaSuccess;
std::atomic<bool> has_context[kMaxDevices];

// Fixed by the first CUDA call of a process: a later change of the environment has no effect.
struct Driver {
  pid_t started_in = getpid();
  std::vector<int> visible;
  cudaError_t status = cudaSuccess;

  Driver() {
    if (setting("RIG_TRACE", 0)) std::fprintf(stderr, "rig: CUDA starts in process %d\n", getpid());
    const int installed = setting("RIG_GPUS", 4);
    if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
      choose(list, installed);
    } else {
      for (int gpu = 0; gpu < installed; ++gpu) visible.push_back(gpu);
    }
    if (!status && visible.empty()) status = cudaErrorNoDevice;
  }

  // As in CUDA, the list ends at its first bad entry, and a repeated entry spoils all of it.
  void choose(const char* list, int installed) {
    std::istringstream entries(list);
    for (std::string entry; std::getline(entries, entry, ',');) {
      int gpu = -1;
      // The first byte of a GPU's UUID is its number.
      if (std::sscanf(entry.c_str(), "GPU-%2x", reinterpret_cast<unsigned*>(&gpu)) != 1) {
        std::sscanf(entry.c_str(), "%d", &gpu);
      }
      if (gpu < 0 || gpu >= installed) return;
      if (std::count(visible.begin(), visible.end(), gpu)) status = cudaErrorInvalidDevice;
      visible.push_back(gpu);
    }
  }
};

const Driver& driver() {
  static const auto* started = new Driver;
  return *started;
}

cudaError_t start() {
  // CUDA does not survive a fork.
  if (driver().started_in != getpid()) return fail(cudaErrorInitializationError);
  return driver().status ? fail(driver().status) : cudaSuccess;
}

cudaError_t check_device(int device) {
  RIG_TRY(start());
  const bool exists = device >= 0 && device < static_cast<int>(driver().visible.size());
  return exists ? cudaSuccess : fail(cudaErrorInvalidDevice);
}

int unsupported() { return cudaErrorNotSupported; }

}  // namespace

int current_device() { return thread_device; }
int physical_gpu(int device) { return driver().visible.at(device); }
int compute_capability() { return setting("RIG_CAPABILITY", 90); }
cudaError_t fail(cudaError_t error) { return thread_error = error; }

cudaError_t use_current_device() {
  RIG_TRY(start());
  if (!has_context[thread_device].exchange(true)) {
    // Our nvidia-smi finds a GPU's processes by this open file, which goes when they do.
    const auto name = "rig-context-" + std::to_string(physical_gpu(thread_device));
    memfd_create(name.c_str(), MFD_CLOEXEC);
  }
  return cudaSuccess;
}

}  // namespace rig

using namespace rig;

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  RIG_TRY(start());
  *count = driver().visible.size();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  RIG_TRY(start());
  *device = thread_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  RIG_TRY(check_device(device));
  thread_device = device;
  return use_current_device();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  RIG_TRY(check_device(device));
  *properties = {};
  std::strcpy(properties->name, "Simulated GPU");
  properties->major = compute_capability() / 10;
  properties->minor = compute_capability() % 10;
  properties->totalGlobalMem = kMemoryBytes;
  properties->multiProcessorCount = 8;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = 1024;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->uuid.bytes[0] = properties->pciBusID = physical_gpu(device);
  std::fill_n(properties->maxGridSize, 3, 1024);
  std::fill_n(properties->maxThreadsDim, 3, 1024);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrClockRate ? kClockHertz / 1000 : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  RIG_TRY(check_device(device));
  std::snprintf(id, length, "0000:%02X:00.0", physical_gpu(device));
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kMemoryBytes;
  return use_current_device();
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
cudaError_t cudaPeekAtLastError() { return thread_error; }
cudaError_t cudaGetLastError() { return std::exchange(thread_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorInitializationError:
      return "initialization error";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image is available for execution on the device";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated:
      return "operation failed due to a previous error during capture";
    case cudaErrorCapturedEvent:
      return "operation not permitted on an event last recorded in a capturing stream";
    default:
      return "operation not supported on the rig";
  }
}

const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

// The driver's API. torch looks up dozens of its functions, and calls these few.

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void*>(unsupported);
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = has_context[device];
  return 0;
}

int cuCtxGetCurrent(void** context) {
  *context = &has_context[thread_device];
  return 0;
}

int cuGetErrorString(int error, const char** text) {
  *text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return 0;
}

}  // extern "C"
