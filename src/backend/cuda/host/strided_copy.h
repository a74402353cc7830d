// Copies between device arrays of any strides. It stages the caller's arrays that generated kernels cannot address.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "backend/cuda/host/function.h"
#include "fusile/array.h"

namespace fusile::cuda {

class StridedCopy {
 public:
  /// Turns CUDA C++ into a cubin. It is called at the first copy.
  using Compiler = std::function<std::string(const std::string& source)>;

  StridedCopy(SharedContext context, Compiler compiler)
      : context_(std::move(context)), compiler_(std::move(compiler)) {}

  /// The arrays have one type and shape. The context is current.
  void launch(const Array& to, const Array& from, StreamHandle stream) const;

 private:
  [[nodiscard]] FunctionHandle function() const;

  SharedContext context_;
  Compiler compiler_;
  mutable std::mutex loading_;
  mutable std::optional<Function> function_;
};

}  // namespace fusile::cuda
