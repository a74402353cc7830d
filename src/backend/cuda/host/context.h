#pragma once

#include <memory>

#include "backend/cuda/host/driver.h"

namespace fusile::cuda {

/// A share in a device's primary context, the one that the CUDA runtime and PyTorch use too.
class Context {
 public:
  explicit Context(DeviceHandle device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Makes the context current on this thread, and afterwards puts back the one that the host program had there.
  /// Meanwhile the thread may allocate, load and wait even though the host program is capturing a graph.
  /// It never throws, so that destructors can use it: if it fails, the calls made under it fail too.
  class Current {
   public:
    explicit Current(const Context& context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    bool pushed_;
    CaptureMode other_mode_ = CaptureMode::Relaxed;
  };

 private:
  DeviceHandle device_;
  ContextHandle handle_ = nullptr;
};

using SharedContext = std::shared_ptr<const Context>;

/// Owns a handle of the driver's, and keeps its context alive.
template <typename Resource>
std::shared_ptr<Resource> own(Resource* handle, Status (*destroy)(Resource*), SharedContext context) {
  return {handle, [destroy, context = std::move(context)](Resource* owned) {
            // A failure means that the process is ending or that the context is lost. Both free the resource.
            const Context::Current current(*context);
            destroy(owned);
          }};
}

/// Opens the context on first use, and keeps it until the process ends: opening one takes a good part of a second.
SharedContext context_of(DeviceHandle device);

}  // namespace fusile::cuda
