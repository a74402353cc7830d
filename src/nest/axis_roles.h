// Finds the structure of a nest from which axes its terms depend on. No rule here knows an operator by name.
#pragma once

#include <optional>

#include "nest/nest.h"
#include "nest/refusal.h"
#include "target/target.h"

namespace fusile {

/// Splits each axis that is only used as a quotient and a remainder, such as channels into groups or features into
/// heads, so that every term depends on no more than it must. Then turns each product that is not shaped like a
/// matrix product (a depthwise convolution, a dot of two vectors) into a plain reduction.
Nest expose_structure(Nest nest, bool splits_axes = true);

/// Sets `batch` and `rows` from the first store and the loop terms, or says why the nest has no such axes.
std::optional<Refusal> assign_roles(Nest& nest, const Target& target);

/// Whether any term that `root` needs is a reduction or a product.
bool holds_loop(const Nest& nest, TermId root);

}  // namespace fusile
