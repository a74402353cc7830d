#include "backend/webgpu/host/api.h"

#include <cstdlib>

#include "backend/gpu/shared_library.h"
#include "support/error.h"

namespace fusile::webgpu {
namespace {

SharedLibrary find_library() {
  // The wgpu package reads the same variable.
  const char* named = std::getenv("WGPU_LIB_PATH");  // NOLINT(concurrency-mt-unsafe)
  if (named != nullptr && *named != '\0') {
    SharedLibrary library(named);
    if (!library.is_open()) fail("WGPU_LIB_PATH names no library ({})", library.failure());
    return library;
  }
  if (const auto packages = package_folder()) {
    if (SharedLibrary library(*packages / "wgpu/resources/libwgpu_native-release.so"); library.is_open())
      return library;
  }
  SharedLibrary library("libwgpu_native.so");
  if (!library.is_open()) fail(R"(wgpu-native was not found: pip install "fusile[webgpu]", or set WGPU_LIB_PATH)");
  return library;
}

Api load_api() {
  const SharedLibrary library = find_library();
  std::uint32_t (*version)() = nullptr;
  library.find(version, "wgpuGetVersion");
  if (const std::uint32_t major = version() >> 24U; major != kNativeVersion) {
    fail("{} is wgpu-native {}, but Fusile needs version {}", library.name(), major, kNativeVersion);
  }
  Api api{};
  library.find(api.create_instance, "wgpuCreateInstance");
  library.find(api.list_adapters, "wgpuInstanceEnumerateAdapters");
  library.find(api.adapter_info, "wgpuAdapterGetInfo");
  library.find(api.free_adapter_info, "wgpuAdapterInfoFreeMembers");
  library.find(api.adapter_limits, "wgpuAdapterGetLimits");
  library.find(api.has_feature, "wgpuAdapterHasFeature");
  library.find(api.request_device, "wgpuAdapterRequestDevice");
  library.find(api.queue_of, "wgpuDeviceGetQueue");
  library.find(api.poll, "wgpuDevicePoll");
  library.find(api.create_buffer, "wgpuDeviceCreateBuffer");
  library.find(api.write_buffer, "wgpuQueueWriteBuffer");
  library.find(api.map, "wgpuBufferMapAsync");
  library.find(api.mapped_range, "wgpuBufferGetConstMappedRange");
  library.find(api.unmap, "wgpuBufferUnmap");
  library.find(api.create_module, "wgpuDeviceCreateShaderModuleTrusted");
  library.find(api.create_group_layout, "wgpuDeviceCreateBindGroupLayout");
  library.find(api.create_pipeline_layout, "wgpuDeviceCreatePipelineLayout");
  library.find(api.create_pipeline, "wgpuDeviceCreateComputePipeline");
  library.find(api.create_group, "wgpuDeviceCreateBindGroup");
  library.find(api.create_encoder, "wgpuDeviceCreateCommandEncoder");
  library.find(api.copy, "wgpuCommandEncoderCopyBufferToBuffer");
  library.find(api.clear, "wgpuCommandEncoderClearBuffer");
  library.find(api.begin_pass, "wgpuCommandEncoderBeginComputePass");
  library.find(api.set_pipeline, "wgpuComputePassEncoderSetPipeline");
  library.find(api.set_group, "wgpuComputePassEncoderSetBindGroup");
  library.find(api.dispatch, "wgpuComputePassEncoderDispatchWorkgroups");
  library.find(api.end_pass, "wgpuComputePassEncoderEnd");
  library.find(api.finish, "wgpuCommandEncoderFinish");
  library.find(api.submit, "wgpuQueueSubmitForIndex");
  library.find(api.release_buffer, "wgpuBufferRelease");
  library.find(api.release_module, "wgpuShaderModuleRelease");
  library.find(api.release_group_layout, "wgpuBindGroupLayoutRelease");
  library.find(api.release_pipeline_layout, "wgpuPipelineLayoutRelease");
  library.find(api.release_pipeline, "wgpuComputePipelineRelease");
  library.find(api.release_group, "wgpuBindGroupRelease");
  library.find(api.release_encoder, "wgpuCommandEncoderRelease");
  library.find(api.release_pass, "wgpuComputePassEncoderRelease");
  library.find(api.release_commands, "wgpuCommandBufferRelease");
  return api;
}

}  // namespace

const Api& api() {
  static const Api kApi = load_api();
  return kApi;
}

}  // namespace fusile::webgpu
