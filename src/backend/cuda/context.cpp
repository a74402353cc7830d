#include "backend/cuda/context.h"

namespace fusile::cuda {

Context::Context(DeviceHandle device) : device_(device) {
  driver().check(driver().retain_primary_context(&handle_, device), "open the device");
}

Context::~Context() { driver().release_primary_context(device_); }

Context::Current::Current(const Context& context)
    : pushed_(driver().push_context(context.handle_) == Status::Success) {}

Context::Current::~Current() {
  ContextHandle popped = nullptr;
  if (pushed_) driver().pop_context(&popped);
}

}  // namespace fusile::cuda
