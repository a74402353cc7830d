// The commonest work after a product, which the microkernel does itself: a bias, and a clamp such as ReLU.
#pragma once

#include <limits>
#include <optional>

#include "nest/nest.h"

namespace fusile::cpu {

/// min(max(product + bias, low), high)
struct BiasClamp {
  /// The term that this is.
  TermId result = kNoTerm;
  /// The buffer, if any, that has a bias for each column from `bias_origin` on.
  std::optional<int> bias;
  Expr bias_origin;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// If the nest uses a float32 product only through such work, whose result it uses once: as the value of a store, or as
/// the left operand of another product.
std::optional<BiasClamp> find_bias_clamp(const Nest& nest, TermId product, IndexSet columns);

}  // namespace fusile::cpu
