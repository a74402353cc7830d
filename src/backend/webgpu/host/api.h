// The part of wgpu-native that Fusile calls. It is declared here and loaded at run time, so that building needs no
// header. tests/headers/test_headers.py holds the declarations against the library's own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "backend/gpu/shared_library.h"

namespace fusile::webgpu {

/// The layouts below are those of this major version.
inline constexpr std::uint32_t kNativeVersion = 29;

struct Instance;
struct AdapterObject;
struct DeviceObject;
struct QueueObject;
struct BufferObject;
struct ShaderModule;
struct BindGroupLayout;
struct BindGroup;
struct PipelineLayout;
struct ComputePipeline;
struct CommandEncoder;
struct ComputePass;
struct CommandBuffer;

// NOLINTBEGIN(performance-enum-size): the widths are the library's.
enum class StructType : std::uint32_t { Wgsl = 2, InstanceExtras = 0x30004 };
enum class AdapterType : std::uint32_t { Discrete = 1, Integrated = 2, Software = 3, Unknown = 4 };
enum class GraphicsApi : std::uint32_t { Direct3d12 = 4, Metal = 5, Vulkan = 6 };
enum class Feature : std::uint32_t { Float16 = 0xb, Float64 = 0x3001d, Subgroups = 0x30021, Int64 = 0x30026 };
enum class BindingType : std::uint32_t { Uniform = 2, Writable = 3, ReadOnly = 4 };
enum class ErrorType : std::uint32_t { Validation = 2, OutOfMemory = 3 };
enum class Usage : std::uint64_t {
  Download = 0x1 | 0x8,
  Uniform = 0x40 | 0x8,
  Storage = 0x80 | 0x8 | 0x4,
};
// NOLINTEND(performance-enum-size)

inline constexpr std::uint32_t kSuccess = 1;
inline constexpr std::uint32_t kSpontaneous = 3;
inline constexpr std::uint64_t kMapToRead = 1;
inline constexpr std::uint64_t kComputeStage = 4;
/// Vulkan, Metal and Direct3D 12.
inline constexpr std::uint64_t kModernApis = 0b1101;
inline constexpr std::uint64_t kWholeSize = ~std::uint64_t{0};

struct Text {
  const char* data = nullptr;
  std::size_t length = 0;

  static Text of(std::string_view text) { return {text.data(), text.size()}; }
  [[nodiscard]] std::string_view view() const {
    return data == nullptr ? "" : length == ~std::size_t{0} ? std::string_view(data) : std::string_view(data, length);
  }
};

// NOLINTBEGIN(bugprone-invalid-enum-default-initialization): to the library, zero is no value.
struct Extension {
  const Extension* next = nullptr;
  StructType type{};
};

struct InstanceExtras {
  Extension header{.type = StructType::InstanceExtras};
  std::uint64_t apis = 0;
  std::array<std::uint64_t, 11> unused{};
};

struct InstanceDescriptor {
  const Extension* extension = nullptr;
  std::array<std::uint64_t, 3> unused{};
};

struct AdapterInfo {
  const Extension* extension = nullptr;
  Text vendor, architecture, device, driver;
  GraphicsApi api{};
  AdapterType type{};
  std::uint32_t vendor_id = 0, device_id = 0;
  std::uint32_t smallest_subgroup = 0, largest_subgroup = 0;
};

struct Limits {
  const Extension* extension = nullptr;
  std::array<std::uint32_t, 11> of_textures_and_groups{};
  std::uint32_t storage_buffers = 0;
  std::array<std::uint32_t, 2> of_other_bindings{};
  std::uint64_t uniform_binding_bytes = 0, storage_binding_bytes = 0;
  std::uint32_t uniform_alignment = 0, storage_alignment = 0, vertex_buffers = 0;
  std::uint64_t buffer_bytes = 0;
  std::array<std::uint32_t, 5> of_rendering{};
  std::uint32_t workgroup_bytes = 0, workgroup_threads = 0;
  std::array<std::uint32_t, 3> workgroup_sides{};
  std::uint32_t workgroups_along_axis = 0, immediate_bytes = 0;
};

template <typename... Arguments>
struct Callback {
  const Extension* extension = nullptr;
  std::uint32_t mode = kSpontaneous;
  void (*function)(Arguments..., Text message, void* context, void* unused) = nullptr;
  void* context = nullptr;
  void* unused = nullptr;
};

struct ErrorCallback {
  const Extension* extension = nullptr;
  void (*function)(DeviceObject* const* device, ErrorType type, Text message, void* context, void* unused) = nullptr;
  void* context = nullptr;
  void* unused = nullptr;
};

struct Labelled {
  const Extension* extension = nullptr;
  Text label;
};

struct DeviceDescriptor {
  Labelled header;
  std::size_t feature_count = 0;
  const Feature* features = nullptr;
  const Limits* limits = nullptr;
  Labelled queue;
  Callback<DeviceObject* const*, std::uint32_t> on_loss;
  ErrorCallback on_error;
};

struct BufferDescriptor {
  Labelled header;
  Usage usage{};
  std::uint64_t bytes = 0;
  std::uint32_t is_mapped = 0;
};

struct WgslSource {
  Extension header{.type = StructType::Wgsl};
  Text code;
};

struct LayoutEntry {
  const Extension* extension = nullptr;
  std::uint32_t binding = 0;
  std::uint64_t stages = kComputeStage;
  std::uint32_t array_size = 0;
  const Extension* buffer_extension = nullptr;
  BindingType type{};
  std::uint32_t has_dynamic_offset = 0;
  std::uint64_t least_bytes = 0;
  std::array<std::uint64_t, 8> of_textures{};
};

// NOLINTEND(bugprone-invalid-enum-default-initialization)

struct GroupLayoutDescriptor {
  Labelled header;
  std::size_t entry_count = 0;
  const LayoutEntry* entries = nullptr;
};

struct PipelineLayoutDescriptor {
  Labelled header;
  std::size_t group_count = 0;
  BindGroupLayout* const* groups = nullptr;
  std::uint32_t immediate_bytes = 0;
};

struct PipelineDescriptor {
  Labelled header;
  PipelineLayout* layout = nullptr;
  const Extension* stage_extension = nullptr;
  ShaderModule* module = nullptr;
  Text entry_point;
  std::array<std::uint64_t, 2> constants{};
};

struct GroupEntry {
  const Extension* extension = nullptr;
  std::uint32_t binding = 0;
  BufferObject* buffer = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t bytes = kWholeSize;
  std::array<std::uint64_t, 2> of_textures{};
};

struct GroupDescriptor {
  Labelled header;
  BindGroupLayout* layout = nullptr;
  std::size_t entry_count = 0;
  const GroupEntry* entries = nullptr;
};

struct Api {
  SharedLibrary library;

  Instance* (*create_instance)(const InstanceDescriptor*) = library.find("wgpuCreateInstance");
  std::size_t (*list_adapters)(Instance*, const void* options,
                               AdapterObject** adapters) = library.find("wgpuInstanceEnumerateAdapters");
  std::uint32_t (*adapter_info)(AdapterObject*, AdapterInfo*) = library.find("wgpuAdapterGetInfo");
  void (*free_adapter_info)(AdapterInfo) = library.find("wgpuAdapterInfoFreeMembers");
  std::uint32_t (*adapter_limits)(AdapterObject*, Limits*) = library.find("wgpuAdapterGetLimits");
  std::uint32_t (*has_feature)(AdapterObject*, Feature) = library.find("wgpuAdapterHasFeature");
  std::uint64_t (*request_device)(AdapterObject*, const DeviceDescriptor*,
                                  Callback<std::uint32_t, DeviceObject*>) = library.find("wgpuAdapterRequestDevice");
  QueueObject* (*queue_of)(DeviceObject*) = library.find("wgpuDeviceGetQueue");
  /// The header promises 32 bits, but the library sets only the lowest byte.
  bool (*poll)(DeviceObject*, std::uint32_t waits, const std::uint64_t* submission) = library.find("wgpuDevicePoll");

  BufferObject* (*create_buffer)(DeviceObject*, const BufferDescriptor*) = library.find("wgpuDeviceCreateBuffer");
  void (*write_buffer)(QueueObject*, BufferObject*, std::uint64_t offset, const void* data,
                       std::size_t bytes) = library.find("wgpuQueueWriteBuffer");
  std::uint64_t (*map)(BufferObject*, std::uint64_t mode, std::size_t offset, std::size_t bytes,
                       Callback<std::uint32_t>) = library.find("wgpuBufferMapAsync");
  const void* (*mapped_range)(BufferObject*, std::size_t offset,
                              std::size_t bytes) = library.find("wgpuBufferGetConstMappedRange");
  void (*unmap)(BufferObject*) = library.find("wgpuBufferUnmap");

  ShaderModule* (*create_module)(DeviceObject*, const Labelled*,
                                 std::uint64_t run_time_checks) = library.find("wgpuDeviceCreateShaderModuleTrusted");
  BindGroupLayout* (*create_group_layout)(DeviceObject*, const GroupLayoutDescriptor*) =
      library.find("wgpuDeviceCreateBindGroupLayout");
  PipelineLayout* (*create_pipeline_layout)(DeviceObject*, const PipelineLayoutDescriptor*) =
      library.find("wgpuDeviceCreatePipelineLayout");
  ComputePipeline* (*create_pipeline)(DeviceObject*,
                                      const PipelineDescriptor*) = library.find("wgpuDeviceCreateComputePipeline");
  BindGroup* (*create_group)(DeviceObject*, const GroupDescriptor*) = library.find("wgpuDeviceCreateBindGroup");

  CommandEncoder* (*create_encoder)(DeviceObject*,
                                    const void* descriptor) = library.find("wgpuDeviceCreateCommandEncoder");
  void (*copy)(CommandEncoder*, BufferObject* from, std::uint64_t from_offset, BufferObject* to,
               std::uint64_t to_offset, std::uint64_t bytes) = library.find("wgpuCommandEncoderCopyBufferToBuffer");
  void (*clear)(CommandEncoder*, BufferObject*, std::uint64_t offset,
                std::uint64_t bytes) = library.find("wgpuCommandEncoderClearBuffer");
  ComputePass* (*begin_pass)(CommandEncoder*,
                             const void* descriptor) = library.find("wgpuCommandEncoderBeginComputePass");
  void (*set_pipeline)(ComputePass*, ComputePipeline*) = library.find("wgpuComputePassEncoderSetPipeline");
  void (*set_group)(ComputePass*, std::uint32_t number, BindGroup*, std::size_t offset_count,
                    const std::uint32_t*) = library.find("wgpuComputePassEncoderSetBindGroup");
  void (*dispatch)(ComputePass*, std::uint32_t x, std::uint32_t y,
                   std::uint32_t z) = library.find("wgpuComputePassEncoderDispatchWorkgroups");
  void (*end_pass)(ComputePass*) = library.find("wgpuComputePassEncoderEnd");
  CommandBuffer* (*finish)(CommandEncoder*, const void* descriptor) = library.find("wgpuCommandEncoderFinish");
  std::uint64_t (*submit)(QueueObject*, std::size_t count,
                          CommandBuffer* const*) = library.find("wgpuQueueSubmitForIndex");

  void (*release_buffer)(BufferObject*) = library.find("wgpuBufferRelease");
  void (*release_module)(ShaderModule*) = library.find("wgpuShaderModuleRelease");
  void (*release_group_layout)(BindGroupLayout*) = library.find("wgpuBindGroupLayoutRelease");
  void (*release_pipeline_layout)(PipelineLayout*) = library.find("wgpuPipelineLayoutRelease");
  void (*release_pipeline)(ComputePipeline*) = library.find("wgpuComputePipelineRelease");
  void (*release_group)(BindGroup*) = library.find("wgpuBindGroupRelease");
  void (*release_encoder)(CommandEncoder*) = library.find("wgpuCommandEncoderRelease");
  void (*release_pass)(ComputePass*) = library.find("wgpuComputePassEncoderRelease");
  void (*release_commands)(CommandBuffer*) = library.find("wgpuCommandBufferRelease");
};

/// Throws if the library is missing, or of another version.
const Api& api();

/// Commands that use an object keep it alive themselves.
template <typename Object>
using Owned = std::shared_ptr<Object>;

}  // namespace fusile::webgpu
