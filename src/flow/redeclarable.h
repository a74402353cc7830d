#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "flow/source.h"

namespace fusile {

/// A source that also takes what it does not declare, by making another that does. As in ONNX Runtime, that is a value
/// for an initializer which is listed as an input, and the shape [1] for a scalar.
class Redeclarable {
 public:
  using Initializers = std::map<std::string, TensorInfo, std::less<>>;

  virtual ~Redeclarable() = default;

  /// They are constants, and not among the source's inputs.
  [[nodiscard]] virtual const Initializers& overridable() const = 0;

  /// The same model, with the shapes of `inputs` in place of its own. The initializers among them become inputs.
  /// Of two with one name the later counts, and one that the model does not have is ignored.
  [[nodiscard]] virtual std::shared_ptr<const Source> redeclared(std::span<const TensorInfo> inputs) const = 0;
};

}  // namespace fusile
