#include "backend/cuda/driver.h"

#include "backend/cuda/shared_library.h"
#include "support/error.h"

namespace fusile::cuda {
namespace {

// CUDA 12.1 raised the limit on a kernel's parameters from 4 KiB to 32 KiB.
constexpr int kOldestVersion = 12010;

Driver load_driver() {
  const SharedLibrary library("libcuda.so.1");
  if (!library.is_open()) fail("no NVIDIA driver was found ({})", library.failure());

  Driver api;
  Status (*get_version)(int*) = nullptr;
  Status (*initialize)(unsigned) = nullptr;
  library.find(get_version, "cuDriverGetVersion");
  library.find(initialize, "cuInit");
  library.find(api.error_string, "cuGetErrorString");
  api.check(get_version(&api.version), "read the driver's version");
  if (api.version < kOldestVersion) {
    fail("the NVIDIA driver supports CUDA {}.{}, but Fusile needs 12.1 or later", api.version / 1000,
         api.version % 1000 / 10);
  }

  library.find(api.device_count, "cuDeviceGetCount");
  library.find(api.device, "cuDeviceGet");
  library.find(api.device_name, "cuDeviceGetName");
  library.find(api.device_attribute, "cuDeviceGetAttribute");
  library.find(api.device_memory, "cuDeviceTotalMem_v2");
  library.find(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
  library.find(api.release_primary_context, "cuDevicePrimaryCtxRelease_v2");
  library.find(api.push_context, "cuCtxPushCurrent_v2");
  library.find(api.pop_context, "cuCtxPopCurrent_v2");
  library.find(api.memory_info, "cuMemGetInfo_v2");
  library.find(api.allocate, "cuMemAlloc_v2");
  library.find(api.free, "cuMemFree_v2");
  library.find(api.upload, "cuMemcpyHtoDAsync_v2");
  library.find(api.download, "cuMemcpyDtoHAsync_v2");
  library.find(api.create_stream, "cuStreamCreate");
  library.find(api.destroy_stream, "cuStreamDestroy_v2");
  library.find(api.synchronize, "cuStreamSynchronize");
  library.find(api.load_module, "cuModuleLoadData");
  library.find(api.unload_module, "cuModuleUnload");
  library.find(api.find_function, "cuModuleGetFunction");
  library.find(api.set_function_attribute, "cuFuncSetAttribute");
  library.find(api.launch, "cuLaunchKernel");
  api.check(initialize(0), "start");
  return api;
}

}  // namespace

void Driver::check(Status status, std::string_view action) const {
  if (status == Status::Success) return;
  const char* reason = nullptr;
  error_string(status, &reason);
  fail("CUDA could not {}: {} (error {})", action, reason != nullptr ? reason : "unknown error",
       static_cast<int>(status));
}

const Driver& driver() {
  static const Driver kDriver = load_driver();
  return kDriver;
}

}  // namespace fusile::cuda
