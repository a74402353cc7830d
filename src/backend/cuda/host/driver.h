// The part of the CUDA driver API that Fusile uses. It is declared here and loaded at run time, so that one build
// works with and without a GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace fusile::cuda {

/// CUresult.
enum class Status : int { Success = 0, OutOfMemory = 2 };

/// CUdevice_attribute.
enum class DeviceAttribute : int {
  ClockKilohertz = 13,
  Multiprocessors = 16,
  MemoryClockKilohertz = 36,
  MemoryBusBits = 37,
  L2Bytes = 38,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  SharedBytesPerBlock = 97,
};

/// CUfunction_attribute.
enum class FunctionAttribute : int { MaxDynamicSharedBytes = 8, SharedCarveOutPercent = 9 };

/// CUstream_flags.
enum class StreamFlags : unsigned { NonBlocking = 1 };

/// CUevent_flags.
enum class EventFlags : unsigned { DisableTiming = 2 };

/// CU_MEMHOSTALLOC_PORTABLE and CU_MEMHOSTALLOC_DEVICEMAP.
enum class HostMemoryFlags : unsigned { PortableAndMapped = 3 };

/// CUstreamCaptureMode.
enum class CaptureMode : int { Relaxed = 2 };

/// CUstreamCaptureStatus.
enum class CaptureStatus : int { None = 0, Active = 1 };

/// CUstreamUpdateCaptureDependencies_flags.
enum class DependencyFlags : unsigned { Set = 1 };

/// CUuserObject_flags.
enum class UserObjectFlags : unsigned { NoDestructorSync = 1 };

/// CUuserObjectRetain_flags.
enum class RetainFlags : unsigned { Move = 1 };

using DeviceHandle = int;
using ContextHandle = struct OpaqueContext*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using GraphHandle = struct OpaqueGraph*;
using NodeHandle = struct OpaqueNode*;
using GraphInstanceHandle = struct OpaqueGraphInstance*;
using UserObjectHandle = struct OpaqueUserObject*;

struct Dimensions {
  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;
};

/// CUlaunchAttribute.
struct LaunchAttribute {
  enum class Id : int { ClusterDimension = 4, ProgrammaticStreamSerialization = 6 };

  Id id;
  alignas(8) std::array<unsigned, 16> value;
};

/// CUlaunchConfig.
struct LaunchConfig {
  Dimensions grid;
  Dimensions block;
  unsigned shared_bytes = 0;
  StreamHandle stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNodeParameters {
  FunctionHandle function = nullptr;
  Dimensions grid;
  Dimensions block;
  unsigned shared_bytes = 0;
  void* const* arguments = nullptr;
  std::array<void*, 3> unused{};
};

/// CUtensorMap.
struct alignas(64) EncodedTensorMap {
  std::array<std::uint64_t, 16> opaque;
};

/// Device addresses are 64-bit integers in the driver's header, and are passed exactly as pointers are.
struct Driver {
  /// The newest CUDA that the driver runs, as 1000 * major + 10 * minor.
  int version = 0;

  Status (*error_string)(Status, const char**) = nullptr;
  Status (*device_count)(int*) = nullptr;
  Status (*device)(DeviceHandle*, int ordinal) = nullptr;
  Status (*device_name)(char*, int capacity, DeviceHandle) = nullptr;
  Status (*device_attribute)(int*, DeviceAttribute, DeviceHandle) = nullptr;
  Status (*device_memory)(std::size_t*, DeviceHandle) = nullptr;

  Status (*retain_primary_context)(ContextHandle*, DeviceHandle) = nullptr;
  Status (*release_primary_context)(DeviceHandle) = nullptr;
  Status (*push_context)(ContextHandle) = nullptr;
  Status (*pop_context)(ContextHandle*) = nullptr;
  Status (*synchronize_context)() = nullptr;

  Status (*memory_info)(std::size_t* free, std::size_t* total) = nullptr;
  Status (*allocate)(void**, std::size_t) = nullptr;
  Status (*free)(void*) = nullptr;
  Status (*allocate_host)(void**, std::size_t, HostMemoryFlags) = nullptr;
  Status (*free_host)(void*) = nullptr;
  Status (*copy)(void* to, const void* from, std::size_t, StreamHandle) = nullptr;
  Status (*upload)(void* device, const void* host, std::size_t, StreamHandle) = nullptr;
  Status (*download)(void* host, const void* device, std::size_t, StreamHandle) = nullptr;

  Status (*create_stream)(StreamHandle*, StreamFlags) = nullptr;
  Status (*destroy_stream)(StreamHandle) = nullptr;
  Status (*synchronize)(StreamHandle) = nullptr;
  Status (*stream_id)(StreamHandle, std::uint64_t*) = nullptr;

  Status (*create_event)(EventHandle*, EventFlags) = nullptr;
  Status (*destroy_event)(EventHandle) = nullptr;
  Status (*record_event)(EventHandle, StreamHandle) = nullptr;
  Status (*query_event)(EventHandle) = nullptr;
  Status (*synchronize_event)(EventHandle) = nullptr;

  Status (*exchange_capture_mode)(CaptureMode*) = nullptr;
  Status (*begin_capture)(StreamHandle, CaptureMode) = nullptr;
  Status (*end_capture)(StreamHandle, GraphHandle*) = nullptr;
  Status (*capture_info)(StreamHandle, CaptureStatus*, std::uint64_t* id, GraphHandle*, const NodeHandle** dependencies,
                         std::size_t* count) = nullptr;
  Status (*update_dependencies)(StreamHandle, const NodeHandle*, std::size_t count, DependencyFlags) = nullptr;
  Status (*destroy_graph)(GraphHandle) = nullptr;
  Status (*instantiate)(GraphInstanceHandle*, GraphHandle, std::uint64_t flags) = nullptr;
  Status (*destroy_instance)(GraphInstanceHandle) = nullptr;
  Status (*set_node_parameters)(GraphInstanceHandle, NodeHandle, const KernelNodeParameters*) = nullptr;
  Status (*launch_graph)(GraphInstanceHandle, StreamHandle) = nullptr;
  Status (*create_user_object)(UserObjectHandle*, void* object, void (*destroy)(void*), unsigned references,
                               UserObjectFlags) = nullptr;
  Status (*retain_user_object)(GraphHandle, UserObjectHandle, unsigned references, RetainFlags) = nullptr;

  Status (*load_module)(ModuleHandle*, const void* image) = nullptr;
  Status (*unload_module)(ModuleHandle) = nullptr;
  Status (*find_function)(FunctionHandle*, ModuleHandle, const char* name) = nullptr;
  Status (*set_function_attribute)(FunctionHandle, FunctionAttribute, int) = nullptr;
  Status (*launch)(const LaunchConfig*, FunctionHandle, void* const* arguments, void** extra) = nullptr;
  Status (*encode_tensor_map)(EncodedTensorMap*, int element_type, unsigned rank, void* address,
                              const std::uint64_t* extents, const std::uint64_t* stride_bytes, const unsigned* box,
                              const unsigned* steps, int interleave, int swizzle, int l2_promotion, int fill) = nullptr;

  /// Throws unless `status` is success. `action` completes "CUDA could not …".
  void check(Status status, std::string_view action) const;
};

/// Loads and starts the driver on first use. Throws if there is none, or if it is too old.
const Driver& driver();

}  // namespace fusile::cuda
