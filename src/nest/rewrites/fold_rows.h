// Finds the rows of a fold: the parts of its state that go through all steps without reading each other.
#pragma once

#include "nest/kernel.h"

namespace fusile {

/// Splits the outer axis, if there is one, within which `offset` reaches the multiples of `stride`. The order of the
/// axes stays, and `offset` follows. The nest loses its stages if it changes.
void split_at(Nest& nest, Expr& offset, const Expr& stride);

/// The kernel's fold has a single row so far. It gets as many of the leading axes of `state` as are independent. The
/// nests must be cut into stages afterwards.
void find_rows(Kernel& kernel, std::vector<Expr> state);

}  // namespace fusile
