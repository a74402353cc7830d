// The part of the CUDA driver API that Fusile uses. It is declared here and loaded at run time, so that one build
// works with and without a GPU.
#pragma once

#include <cstddef>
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
enum class FunctionAttribute : int { MaxDynamicSharedBytes = 8 };

/// CUstream_flags.
enum class StreamFlags : unsigned { NonBlocking = 1 };

using DeviceHandle = int;
using ContextHandle = struct OpaqueContext*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using StreamHandle = struct OpaqueStream*;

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

  Status (*memory_info)(std::size_t* free, std::size_t* total) = nullptr;
  Status (*allocate)(void**, std::size_t) = nullptr;
  Status (*free)(void*) = nullptr;
  Status (*upload)(void* device, const void* host, std::size_t, StreamHandle) = nullptr;
  Status (*download)(void* host, const void* device, std::size_t, StreamHandle) = nullptr;

  Status (*create_stream)(StreamHandle*, StreamFlags) = nullptr;
  Status (*destroy_stream)(StreamHandle) = nullptr;
  Status (*synchronize)(StreamHandle) = nullptr;

  Status (*load_module)(ModuleHandle*, const void* image) = nullptr;
  Status (*unload_module)(ModuleHandle) = nullptr;
  Status (*find_function)(FunctionHandle*, ModuleHandle, const char* name) = nullptr;
  Status (*set_function_attribute)(FunctionHandle, FunctionAttribute, int) = nullptr;
  Status (*launch)(FunctionHandle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, StreamHandle, void** arguments,
                   void** extra) = nullptr;

  /// Throws unless `status` is success. `action` completes "CUDA could not …".
  void check(Status status, std::string_view action) const;
};

/// Loads and starts the driver on first use. Throws if there is none, or if it is too old.
const Driver& driver();

}  // namespace fusile::cuda
