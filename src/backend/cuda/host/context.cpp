#include "backend/cuda/host/context.h"

#include <map>
#include <mutex>

namespace fusile::cuda {

Context::Context(DeviceHandle device) : device_(device) {
  driver().check(driver().retain_primary_context(&handle_, device), "open the device");
}

Context::~Context() { driver().release_primary_context(device_); }

Context::Current::Current(const Context& context) : pushed_(driver().push_context(context.handle_) == Status::Success) {
  driver().exchange_capture_mode(&other_mode_);
}

Context::Current::~Current() {
  driver().exchange_capture_mode(&other_mode_);
  ContextHandle popped = nullptr;
  if (pushed_) driver().pop_context(&popped);
}

SharedContext context_of(DeviceHandle device) {
  static std::mutex mutex;
  static std::map<DeviceHandle, SharedContext> opened;
  const std::scoped_lock lock(mutex);
  SharedContext& context = opened[device];
  if (!context) context = std::make_shared<const Context>(device);
  return context;
}

}  // namespace fusile::cuda
