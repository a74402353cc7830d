#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "backend/cuda/host/context.h"

namespace fusile::cuda {

/// A kernel's machine code, loaded onto the device.
class Function {
 public:
  Function(std::string_view cubin, const std::string& name, const SharedContext& context);

  [[nodiscard]] FunctionHandle handle() const { return handle_; }

 private:
  std::shared_ptr<OpaqueModule> module_;
  FunctionHandle handle_ = nullptr;
};

}  // namespace fusile::cuda
