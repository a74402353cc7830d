// What a model takes: its declared inputs, narrowed by the caller's `shapes`.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "fusile/array.h"
#include "fusile/info.h"
#include "fusile/options.h"
#include "support/arithmetic.h"

namespace fusile {

/// The sizes of each input, in the model's order.
using InputShapes = std::vector<std::vector<i64>>;

class Signature {
 public:
  /// Throws if `options` names an unknown input, or contradicts the model.
  Signature(std::vector<TensorInfo> declared, const Options& options);

  /// With the pinned sizes filled in.
  [[nodiscard]] const std::vector<TensorInfo>& inputs() const { return inputs_; }

  /// The range that the caller gave for a dimension, or for another of the same name.
  [[nodiscard]] std::optional<SizeRange> range_of(std::size_t input, std::size_t axis) const;

  /// The arrays in the model's order. Throws for a missing, unknown, mistyped or misshapen one.
  [[nodiscard]] std::vector<Array> arrange(const NamedArrays& given) const;

  /// The declared shape of an input; throws if its rank is unknown.
  [[nodiscard]] const std::vector<Dim>& shape_of(std::size_t input) const;

  /// For messages: `ids [1, 8], mask [1, 9]`.
  [[nodiscard]] std::string describe(const InputShapes& shapes) const;

 private:
  std::vector<TensorInfo> inputs_;
  std::vector<std::vector<SizeRange>> ranges_;
};

/// Throws if the array is mistyped or misshapen.
void check_input(const TensorInfo& input, DType dtype, const std::vector<i64>& shape);

InputShapes shapes_of(std::span<const Array> arrays);

/// For messages: `"a", "b"`.
std::string quoted_names(std::span<const TensorInfo> tensors);

}  // namespace fusile
