// The norms without a scale and a bias, for an epsilon that may be a scalar of the graph. They compute, and give their
// results, in the type that arithmetic on `x` is done in.
#pragma once

#include <optional>

#include "ops/elementwise.h"

namespace fusile::ops {

Value standardize(Value x, const Axes& axes, const Operand& epsilon);
Value standardize_groups(Value x, i64 groups, const Operand& epsilon);
/// By a mean and a variance for each channel of [N, C, spatial…]. A `scale`, which broadcasts, costs no further
/// product.
Value standardize_by(Value x, Value mean, Value variance, const Operand& epsilon, std::optional<Value> scale = {});
Value divide_by_rms(Value x, const Axes& axes, const Operand& epsilon);

}  // namespace fusile::ops
