#pragma once

#include <memory>
#include <span>
#include <vector>

#include "fusile/array.h"
#include "fusile/error.h"

namespace fusile {

/// A run that met an index out of range. It clamped the index and went on, so it has written all of its outputs.
class FaultedRun : public Error {
 public:
  FaultedRun(const Error& fault, std::span<const Array> outputs)
      : Error(fault), outputs_(std::make_shared<const std::vector<Array>>(outputs.begin(), outputs.end())) {}

  [[nodiscard]] const std::vector<Array>& outputs() const { return *outputs_; }

 private:
  std::shared_ptr<const std::vector<Array>> outputs_;
};

}  // namespace fusile
