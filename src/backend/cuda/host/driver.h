// The part of the CUDA driver API that Fusile uses. It is declared here and loaded at run time, so that one build
// works with and without a GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "backend/gpu/shared_library.h"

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
  enum class Id : int { Ignore = 0, ClusterDimension = 4, ProgrammaticStreamSerialization = 6 };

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
  SharedLibrary library;
  Status (*get_version)(int*) = library.find("cuDriverGetVersion");
  Status (*initialize)(unsigned) = library.find("cuInit");
  Status (*error_string)(Status, const char**) = library.find("cuGetErrorString");
  /// The newest CUDA that the driver runs, as 1000 * major + 10 * minor. One that is too old lacks some of the rest.
  int version = require_version();

  Status (*device_count)(int*) = library.find("cuDeviceGetCount");
  Status (*device)(DeviceHandle*, int ordinal) = library.find("cuDeviceGet");
  Status (*device_name)(char*, int capacity, DeviceHandle) = library.find("cuDeviceGetName");
  Status (*device_attribute)(int*, DeviceAttribute, DeviceHandle) = library.find("cuDeviceGetAttribute");
  Status (*device_memory)(std::size_t*, DeviceHandle) = library.find("cuDeviceTotalMem_v2");

  Status (*retain_primary_context)(ContextHandle*, DeviceHandle) = library.find("cuDevicePrimaryCtxRetain");
  Status (*release_primary_context)(DeviceHandle) = library.find("cuDevicePrimaryCtxRelease_v2");
  Status (*push_context)(ContextHandle) = library.find("cuCtxPushCurrent_v2");
  Status (*pop_context)(ContextHandle*) = library.find("cuCtxPopCurrent_v2");
  Status (*synchronize_context)() = library.find("cuCtxSynchronize");

  Status (*memory_info)(std::size_t* free, std::size_t* total) = library.find("cuMemGetInfo_v2");
  Status (*allocate)(void**, std::size_t) = library.find("cuMemAlloc_v2");
  Status (*free)(void*) = library.find("cuMemFree_v2");
  Status (*allocate_host)(void**, std::size_t, HostMemoryFlags) = library.find("cuMemHostAlloc");
  Status (*free_host)(void*) = library.find("cuMemFreeHost");
  Status (*copy)(void* to, const void* from, std::size_t, StreamHandle) = library.find("cuMemcpyDtoDAsync_v2");
  Status (*upload)(void* device, const void* host, std::size_t, StreamHandle) = library.find("cuMemcpyHtoDAsync_v2");
  Status (*download)(void* host, const void* device, std::size_t, StreamHandle) = library.find("cuMemcpyDtoHAsync_v2");

  Status (*create_stream)(StreamHandle*, StreamFlags) = library.find("cuStreamCreate");
  Status (*destroy_stream)(StreamHandle) = library.find("cuStreamDestroy_v2");
  Status (*synchronize)(StreamHandle) = library.find("cuStreamSynchronize");
  Status (*stream_id)(StreamHandle, std::uint64_t*) = library.find("cuStreamGetId");

  Status (*create_event)(EventHandle*, EventFlags) = library.find("cuEventCreate");
  Status (*destroy_event)(EventHandle) = library.find("cuEventDestroy_v2");
  Status (*record_event)(EventHandle, StreamHandle) = library.find("cuEventRecord");
  Status (*query_event)(EventHandle) = library.find("cuEventQuery");
  Status (*synchronize_event)(EventHandle) = library.find("cuEventSynchronize");

  Status (*exchange_capture_mode)(CaptureMode*) = library.find("cuThreadExchangeStreamCaptureMode");
  Status (*begin_capture)(StreamHandle, CaptureMode) = library.find("cuStreamBeginCapture_v2");
  Status (*end_capture)(StreamHandle, GraphHandle*) = library.find("cuStreamEndCapture");
  Status (*capture_info)(StreamHandle, CaptureStatus*, std::uint64_t* id, GraphHandle*, const NodeHandle** dependencies,
                         std::size_t* count) = library.find("cuStreamGetCaptureInfo_v2");
  Status (*update_dependencies)(StreamHandle, const NodeHandle*, std::size_t count,
                                DependencyFlags) = library.find("cuStreamUpdateCaptureDependencies");
  Status (*destroy_graph)(GraphHandle) = library.find("cuGraphDestroy");
  Status (*instantiate)(GraphInstanceHandle*, GraphHandle,
                        std::uint64_t flags) = library.find("cuGraphInstantiateWithFlags");
  Status (*destroy_instance)(GraphInstanceHandle) = library.find("cuGraphExecDestroy");
  Status (*set_node_parameters)(GraphInstanceHandle, NodeHandle,
                                const KernelNodeParameters*) = library.find("cuGraphExecKernelNodeSetParams_v2");
  Status (*launch_graph)(GraphInstanceHandle, StreamHandle) = library.find("cuGraphLaunch");
  Status (*create_user_object)(UserObjectHandle*, void* object, void (*destroy)(void*), unsigned references,
                               UserObjectFlags) = library.find("cuUserObjectCreate");
  Status (*retain_user_object)(GraphHandle, UserObjectHandle, unsigned references,
                               RetainFlags) = library.find("cuGraphRetainUserObject");

  Status (*load_module)(ModuleHandle*, const void* image) = library.find("cuModuleLoadData");
  Status (*unload_module)(ModuleHandle) = library.find("cuModuleUnload");
  Status (*find_function)(FunctionHandle*, ModuleHandle, const char* name) = library.find("cuModuleGetFunction");
  Status (*set_function_attribute)(FunctionHandle, FunctionAttribute, int) = library.find("cuFuncSetAttribute");
  Status (*launch)(const LaunchConfig*, FunctionHandle, void* const* arguments,
                   void** extra) = library.find("cuLaunchKernelEx");
  Status (*encode_tensor_map)(EncodedTensorMap*, int element_type, unsigned rank, void* address,
                              const std::uint64_t* extents, const std::uint64_t* stride_bytes, const unsigned* box,
                              const unsigned* steps, int interleave, int swizzle, int l2_promotion,
                              int fill) = library.find("cuTensorMapEncodeTiled");

  /// Throws unless `status` is success. `action` completes "CUDA could not …".
  void check(Status status, std::string_view action) const;
  [[nodiscard]] int require_version() const;
};

/// Loads and starts the driver on first use. Throws if there is none, or if it is too old.
const Driver& driver();

}  // namespace fusile::cuda
