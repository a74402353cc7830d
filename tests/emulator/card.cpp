// The driver's functions that describe the card and its errors, and those that have nothing to do on the host.
#include "card.h"

#include <cstdarg>
#include <cstdio>

#include "backend/cuda/host/driver.h"

namespace emulator {
namespace {

using fusile::cuda::DeviceAttribute;

thread_local std::string last_reason = "the emulator's reason";

/// The rates and the cache are an H100's.
int value_of(DeviceAttribute attribute) {
  switch (attribute) {
    case DeviceAttribute::ClockKilohertz: return 1'980'000;
    case DeviceAttribute::Multiprocessors: return setting("MULTIPROCESSORS");
    case DeviceAttribute::MemoryClockKilohertz: return 2'619'000;
    case DeviceAttribute::MemoryBusBits: return 5120;
    case DeviceAttribute::L2Bytes: return 50 << 20;
    case DeviceAttribute::CapabilityMajor: return setting("CAPABILITY") / 10;
    case DeviceAttribute::CapabilityMinor: return setting("CAPABILITY") % 10;
    case DeviceAttribute::SharedBytesPerBlock: return setting("SHARED_BYTES");
    default: return -1;
  }
}

template <typename T>
Result give(T* place, T value) {
  *place = value;
  return Result::Success;
}

}  // namespace

Result refuse(Result result, std::string reason) {
  last_reason = std::move(reason);
  return result;
}

std::string format(const char* pattern, ...) {
  std::va_list arguments;
  va_start(arguments, pattern);
  char* text = nullptr;
  const int length = vasprintf(&text, pattern, arguments);
  va_end(arguments);
  if (length < 0) throw std::bad_alloc();
  std::string copy(text, length);
  std::free(text);
  return copy;
}

extern "C" {

Result cuInit(unsigned /*flags*/) { return static_cast<Result>(setting("INIT")); }
Result cuDriverGetVersion(int* version) { return give(version, setting("VERSION")); }
Result cuGetErrorString(Result /*result*/, const char** text) { return give(text, last_reason.c_str()); }
Result cuDeviceGetCount(int* count) { return give(count, 1); }
Result cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }

Result cuDeviceGetName(char* name, int capacity, int /*device*/) {
  std::snprintf(name, capacity, "Emulated GPU");
  return Result::Success;
}

Result cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int /*device*/) {
  *value = value_of(attribute);
  if (*value >= 0) return Result::Success;
  return refuse(Result::InvalidValue, format("the emulator lacks attribute %d", static_cast<int>(attribute)));
}

Result cuDevicePrimaryCtxRetain() { return Result::Success; }
Result cuDevicePrimaryCtxRelease_v2() { return Result::Success; }
Result cuCtxPushCurrent_v2() { return Result::Success; }
Result cuCtxPopCurrent_v2() { return Result::Success; }
Result cuCtxSynchronize() { return Result::Success; }
Result cuEventCreate() { return Result::Success; }
Result cuEventDestroy_v2() { return Result::Success; }
Result cuEventRecord() { return Result::Success; }
Result cuEventQuery() { return Result::Success; }
Result cuEventSynchronize() { return Result::Success; }
Result cuThreadExchangeStreamCaptureMode() { return Result::Success; }

}  // extern "C"

}  // namespace emulator
