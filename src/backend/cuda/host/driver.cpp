#include "backend/cuda/host/driver.h"

#include "backend/cuda/host/nvidia_library.h"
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
  library.find(api.synchronize_context, "cuCtxSynchronize");
  library.find(api.memory_info, "cuMemGetInfo_v2");
  library.find(api.allocate, "cuMemAlloc_v2");
  library.find(api.free, "cuMemFree_v2");
  library.find(api.allocate_host, "cuMemHostAlloc");
  library.find(api.free_host, "cuMemFreeHost");
  library.find(api.copy, "cuMemcpyDtoDAsync_v2");
  library.find(api.upload, "cuMemcpyHtoDAsync_v2");
  library.find(api.download, "cuMemcpyDtoHAsync_v2");
  library.find(api.create_stream, "cuStreamCreate");
  library.find(api.destroy_stream, "cuStreamDestroy_v2");
  library.find(api.synchronize, "cuStreamSynchronize");
  library.find(api.stream_id, "cuStreamGetId");
  library.find(api.create_event, "cuEventCreate");
  library.find(api.destroy_event, "cuEventDestroy_v2");
  library.find(api.record_event, "cuEventRecord");
  library.find(api.query_event, "cuEventQuery");
  library.find(api.synchronize_event, "cuEventSynchronize");
  library.find(api.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  library.find(api.begin_capture, "cuStreamBeginCapture_v2");
  library.find(api.end_capture, "cuStreamEndCapture");
  library.find(api.capture_info, "cuStreamGetCaptureInfo_v2");
  library.find(api.update_dependencies, "cuStreamUpdateCaptureDependencies");
  library.find(api.destroy_graph, "cuGraphDestroy");
  library.find(api.instantiate, "cuGraphInstantiateWithFlags");
  library.find(api.destroy_instance, "cuGraphExecDestroy");
  library.find(api.set_node_parameters, "cuGraphExecKernelNodeSetParams_v2");
  library.find(api.launch_graph, "cuGraphLaunch");
  library.find(api.create_user_object, "cuUserObjectCreate");
  library.find(api.retain_user_object, "cuGraphRetainUserObject");
  library.find(api.load_module, "cuModuleLoadData");
  library.find(api.unload_module, "cuModuleUnload");
  library.find(api.find_function, "cuModuleGetFunction");
  library.find(api.set_function_attribute, "cuFuncSetAttribute");
  library.find(api.launch, "cuLaunchKernelEx");
  library.find(api.encode_tensor_map, "cuTensorMapEncodeTiled");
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
