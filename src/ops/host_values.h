// Tensors whose elements are needed while the graph is traced: shapes, axes, bounds, scales.
#pragma once

#include <vector>

#include "ops/value.h"

namespace fusile::ops {

/// Whether `x` is computed from constants and sizes alone.
bool is_known_on_host(Value x);

/// The elements of an integer or bool tensor. Where no expression gives one, as after float arithmetic on sizes, it
/// becomes a size that the host derives before each run. If `x` depends on data, the graph's `size_reader` gives them.
std::vector<Expr> as_sizes(Value x);

/// As `as_sizes`, and pins each element.
std::vector<i64> as_integers(Value x);

/// The elements of a tensor of any type, pinned.
std::vector<double> as_reals(Value x);

}  // namespace fusile::ops
