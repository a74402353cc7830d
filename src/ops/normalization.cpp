#include "ops/normalization.h"

#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/standardizing.h"
#include "ops/views.h"

namespace fusile::ops {
namespace {

Value minus_row_max(Value x, const Axes& axes) {
  const Value wide = widen(x);
  return wide - reduce(wide, Reducer::Max, axes);
}

/// One root and one division for each row, and a product for each element.
Value divide_by_root(Value x, Value variance, const Operand& epsilon) { return x * (1 / sqrt(variance + epsilon)); }

Value apply_affine(Value x, const Affine& affine, DType result) {
  if (affine.scale) x = x * broadcast_to(cast(*affine.scale, x.dtype()), x.shape());
  if (affine.bias) x = x + broadcast_to(cast(*affine.bias, x.dtype()), x.shape());
  return cast(x, result);
}

Value per_channel(Value parameter, Value x) {
  if (parameter.rank() != 1 || x.rank() < 2 || !x.sizes().is_equal(parameter.size(0), x.size(1))) {
    fail("expected a value for each channel of {}, got {}", x.sizes().describe(x.shape()),
         x.sizes().describe(parameter.shape()));
  }
  return align_at(cast(parameter, arithmetic_type(x.dtype())), 1, x.rank());
}

Affine per_channel(Affine affine, Value x) {
  if (affine.scale) affine.scale = per_channel(*affine.scale, x);
  if (affine.bias) affine.bias = per_channel(*affine.bias, x);
  return affine;
}

}  // namespace

Value softmax(Value x, const Axes& axes) {
  const Value weights = exp(minus_row_max(x, axes));
  return cast(weights / sum(weights, axes), x.dtype());
}

Value log_softmax(Value x, const Axes& axes) {
  const Value shifted = minus_row_max(x, axes);
  return cast(shifted - log(sum(exp(shifted), axes)), x.dtype());
}

Value precise_log_softmax(Value x, const Axes& axes) {
  const Value shifted = minus_row_max(x, axes);
  const Value weights = exp(shifted);
  const Value row_sum = sum(weights, axes);
  const Value below_max = sum(where(less(shifted, 0), weights, 0), axes);
  // A row sum under two has a single maximum, whose weight of one would swallow the digits of the others.
  return cast(shifted - where(less(row_sum, 2), unary(Op::Log1p, below_max), log(row_sum)), x.dtype());
}

Moments moments(Value x, const Axes& axes) {
  const Value wide = widen(x);
  const Value average = mean(wide, axes);
  const Value centred = wide - average;
  return {.mean = average, .centred = centred, .variance = mean(square(centred), axes)};
}

Value standardize(Value x, const Axes& axes, const Operand& epsilon) {
  const Moments statistics = moments(x, axes);
  return divide_by_root(statistics.centred, statistics.variance, epsilon);
}

Value standardize_by(Value x, Value mean, Value variance, const Operand& epsilon, std::optional<Value> scale) {
  Value factor = 1 / sqrt(per_channel(variance, x) + epsilon);
  if (scale) factor = factor * *scale;
  return (widen(x) - per_channel(mean, x)) * factor;
}

Value divide_by_rms(Value x, const Axes& axes, const Operand& epsilon) {
  const Value wide = widen(x);
  return divide_by_root(wide, mean(square(wide), axes), epsilon);
}

Value standardize_groups(Value x, i64 groups, const Operand& epsilon) {
  if (groups < 1 || !x.sizes().is_equal(mod(x.size(1), groups), 0)) {
    fail("the channels of {} do not divide into {} groups", x.sizes().describe(x.shape()), groups);
  }
  Shape grouped = x.shape();
  grouped[1] = floor_div(grouped[1], groups);
  grouped.insert(grouped.begin() + 1, groups);
  return reshape(standardize(reshape(x, grouped), axis_range(2, x.rank() + 1), epsilon), x.shape());
}

Value layer_norm(Value x, const Axes& axes, const Affine& affine, double epsilon) {
  return apply_affine(standardize(x, axes, epsilon), affine, x.dtype());
}

Value rms_norm(Value x, const Axes& axes, const Affine& affine, double epsilon) {
  return apply_affine(divide_by_rms(x, axes, epsilon), affine, x.dtype());
}

Value group_norm(Value x, i64 groups, const Affine& affine, double epsilon) {
  const Value standard = standardize_groups(x, groups, epsilon);
  return apply_affine(standard, per_channel(affine, x), x.dtype());
}

Value instance_norm(Value x, const Affine& affine, double epsilon) {
  return layer_norm(x, axis_range(2, x.rank()), per_channel(affine, x), epsilon);
}

Value batch_norm(Value x, Value mean, Value variance, const Affine& affine, double epsilon) {
  const Affine channels = per_channel(affine, x);
  return apply_affine(standardize_by(x, mean, variance, epsilon, channels.scale), {.bias = channels.bias}, x.dtype());
}

}  // namespace fusile::ops
