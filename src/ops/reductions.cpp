#include "ops/reductions.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ops/elementwise.h"
#include "ops/logarithms.h"
#include "ops/views.h"

namespace fusile::ops {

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
  const Value row_max = reduce(wide, Reducer::Max, axes);
  // An infinite max would turn its own element into NaN.
  const Value shift = where(less(abs(row_max), std::numeric_limits<double>::infinity()), row_max, 0);
  return cast(log(sum(exp(wide - shift), axes)) + shift, x.dtype());
}

Value cumulative(Value x, Reducer reducer, i64 axis, bool exclusive) {
  const int along = normalize_axis(axis, x.rank());
  if (x.size(along) == 0) return x;
  Value source = widen(x);
  if (exclusive) {
    std::vector<Padding> shift(x.rank());
    shift[along] = {1, -1};
    source = pad(source, shift, scalar(*x.graph, source.dtype(), identity_of(reducer, source.dtype())));
  }
  return cast(emit(*x.graph, {.op = Op::Scan, .operands = {source.id}, .attributes = Reduction{reducer, {along}}}),
              x.dtype());
}

Value cumulative_log_sum_exp(Value x, i64 axis) {
  const int along = normalize_axis(axis, x.rank());
  Value totals = widen(x);
  const Value nothing = scalar_like(totals, -std::numeric_limits<double>::infinity());
  // No one shift suits all prefixes, so each round doubles the run that every element has taken in.
  for (i64 reach = 1; !x.sizes().is_at_most(x.size(along), reach); reach *= 2) {
    std::vector<Padding> shift(x.rank());
    shift[along] = {reach, -reach};
    totals = log_add_exp(pad(totals, shift, nothing), totals);
  }
  return cast(totals, x.dtype());
}

}  // namespace fusile::ops
