// Finds the mask that makes some elements of a product irrelevant, so that a back end can skip whole tiles of it.
#pragma once

#include <cstdint>
#include <optional>

#include "nest/nest.h"

namespace fusile {

/// An addend this low absorbs any float32 below 1e22 in magnitude, so the sum does not depend on the other side.
inline constexpr double kAbsorbingAddend = -1e30;

struct Mask {
  enum class Matters : std::uint8_t { WhereTrue, WhereFalse, WhereAboveAbsorbing };

  /// Depends on the product's axes only, and holds no loop term.
  TermId term = kNoTerm;
  Matters matters = Matters::WhereTrue;
  /// The selection or the sum that applies it.
  TermId masked = kNoTerm;
};

/// Where the mask says that the product does not matter, zero in its place gives the same results; only a NaN or an
/// infinity in such an element is lost.
std::optional<Mask> find_mask(const Nest& nest, TermId product);

}  // namespace fusile
