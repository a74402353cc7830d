#include "ops/reductions.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ops/elementwise.h"
#include "ops/pooling.h"
#include "ops/views.h"

namespace fusile::ops {
namespace {

// A scan is a window as long as its axis, which takes quadratic work. Blocks of this length bring that down.
constexpr i64 kScanBlock = 32;
// A symbolic length does not say how many levels of blocks it needs; two serve up to some millions of elements.
constexpr int kSymbolicScanLevels = 2;

Value pad_with_identity(Value x, Reducer reducer, const Padding& padding) {
  return pad(x, {padding}, scalar(*x.graph, x.dtype(), identity_of(reducer, x.dtype())));
}

/// Along the last axis.
Value scan(Value x, Reducer reducer, bool exclusive, int symbolic_levels) {
  const Expr length = x.size(-1);
  if (length == 0) return x;
  if (exclusive) x = pad_with_identity(x, reducer, {1, -1});
  if (length.bounds().max <= kScanBlock || (!length.is_constant() && symbolic_levels == 0)) {
    const Expr window = max(length, 1);
    return pool(x, reducer, {{.size = window, .padding = {window - 1, 0}}});
  }
  Shape shape = x.shape();
  const Expr blocks = ceil_div(length, kScanBlock);
  shape.back() = blocks;
  shape.emplace_back(kScanBlock);
  const Value rows = reshape(pad_with_identity(x, reducer, {0, (blocks * kScanBlock) - length}), shape);
  const Value carried = scan(squeeze(reduce(rows, reducer, {-1}), {-1}), reducer, true, symbolic_levels - 1);
  const Value scanned = binary(combiner_of(reducer), expand_dims(carried, {-1}), scan(rows, reducer, false, 0));
  shape.pop_back();
  shape.back() = blocks * kScanBlock;
  return narrow(reshape(scanned, shape), -1, 0, length);
}

}  // namespace

Value reduce(Value x, Reducer reducer, const Axes& axes) {
  std::vector<int> sorted = normalize_axes(axes, x.rank());
  if (sorted.empty() && !finds_position(reducer)) return x;
  std::ranges::sort(sorted);
  return emit(*x.graph, {.op = Op::Reduce, .operands = {x.id}, .attributes = Reduction{reducer, std::move(sorted)}});
}

Value mean(Value x, const Axes& axes) {
  Expr count = 1;
  for (const i64 axis : axes) count = count * x.size(axis);
  // Neither the sum nor the count need fit a narrow integer type.
  const bool narrow_integer = is_integer(x.dtype()) && bits_of(x.dtype()) < bits_of(DType::Int64);
  const Value total = sum(narrow_integer ? cast(x, DType::Int64) : widen(x), axes);
  return cast(total / from_size(*x.graph, count, total.dtype()), x.dtype());
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Value wide = widen(x);
  const Value peak = reduce(wide, Reducer::Max, axes);
  // An infinite peak would turn its own element into NaN.
  const Value shift = where(less(abs(peak), std::numeric_limits<double>::infinity()), peak, 0);
  return cast(log(sum(exp(wide - shift), axes)) + shift, x.dtype());
}

Value cumulative(Value x, Reducer reducer, i64 axis, bool exclusive) {
  const Value scanned = scan(move_axis(widen(x), axis, -1), reducer, exclusive, kSymbolicScanLevels);
  return cast(move_axis(scanned, -1, axis), x.dtype());
}

}  // namespace fusile::ops
