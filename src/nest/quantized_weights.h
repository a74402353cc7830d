// Quantized weights, as a nest sees them: an operand that is a function of one small integer for each weight, and of
// terms that change more slowly, such as scales and zero points. It is found from the ranges of the terms, so it does
// not matter how the bits were taken apart.
#pragma once

#include <optional>
#include <vector>

#include "nest/nest.h"

namespace fusile {

/// For a vector of weights, once they are packed.
inline constexpr double kInstructionsToDequantize = 3;

struct QuantizedWeights {
  /// A whole number in [least, least + 2^bits).
  TermId term = kNoTerm;
  i64 least = 0;
  /// 1, 2, 4 or 8.
  int bits = 0;
  /// The terms beside it that have a value for each column, or for each block of a column.
  std::vector<TermId> parameters;
};

/// Of the right operand of a float32 product.
std::optional<QuantizedWeights> find_quantized_weights(const Nest& nest, const Term& product);

/// By term: its bounds, if it is always a whole number and they are known.
std::vector<std::optional<Interval>> whole_number_ranges(const Nest& nest);

/// An operand as `unscaled * scale`, so that a block of the depth can be summed first and scaled once.
struct Factors {
  TermId unscaled = kNoTerm;
  /// It does not depend on the innermost axis of the depth. `kNoTerm` if there is no such factor.
  TermId scale = kNoTerm;
};

/// Of the right operand. Only that of a `quantized` product has a scale.
Factors factors_of(const Nest& nest, const Term& product);

}  // namespace fusile
