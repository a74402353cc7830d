// An online softmax: the max of a thread's elements and the sum of their exponentials, in one pass.
#pragma once

#include <string>

#include "backend/gpu/scope.h"

namespace fusile {

class RunningSoftmax {
 public:
  /// Declares the state. `has_sum_below` also keeps the sum over the elements that are less than the max.
  RunningSoftmax(const Scope& scope, bool has_sum_below);

  /// Adds in a vector of float32.
  void add(const Scope& scope, const std::string& elements, int width) const;

  [[nodiscard]] const std::string& running_max() const { return max_; }
  /// The sum of exp(x - shift).
  [[nodiscard]] std::string sum(const Scope& scope, const std::string& shift) const;
  /// The same, over the x that are less than the max of the whole row.
  [[nodiscard]] std::string sum_below(const Scope& scope, const std::string& row_max) const;

 private:
  [[nodiscard]] std::string base(const Scope& scope) const;

  std::string max_;
  std::string sum_;
  std::string below_;
};

}  // namespace fusile
