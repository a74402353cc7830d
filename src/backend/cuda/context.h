#pragma once

#include <memory>

#include "backend/cuda/driver.h"

namespace fusile::cuda {

/// A share in a device's primary context, the one that the CUDA runtime and PyTorch use too.
class Context {
 public:
  explicit Context(DeviceHandle device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Makes the context current on this thread, and afterwards puts back the one that the host program had there.
  /// It never throws, so that destructors can use it: if it fails, the calls made under it fail too.
  class Current {
   public:
    explicit Current(const Context& context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    bool pushed_;
  };

 private:
  DeviceHandle device_;
  ContextHandle handle_ = nullptr;
};

/// Opens the context on first use, and keeps it until the process ends: opening one takes a good part of a second.
std::shared_ptr<const Context> context_of(DeviceHandle device);

}  // namespace fusile::cuda
