// Reductions, scans and sorting of tensors.
#include "frontend/tensor/function.h"
#include "frontend/tensor/promotion.h"
#include "ops/ops.h"

namespace fusile {
namespace {

using lazy::RuleCall;

/// The attributes of a reduction: whether it keeps its axes, a number of its own, and then the axes.
struct Reduced {
  explicit Reduced(const RuleCall& in) : keeps(in.integer(0) != 0), parameter(in.integer(1)), axes(in.integers(2)) {}

  [[nodiscard]] ops::Value finish(ops::Value kept) const { return keeps ? kept : squeeze(kept, axes); }

  bool keeps;
  i64 parameter;
  Axes axes;
};

Tensor reduction(std::string_view name, const Tensor& x, const AxisSet& axes, bool keepdims, i64 parameter,
                 lazy::Rule rule, const Tensors& numbers = {}) {
  return lazy::enqueue({.name = name, .fixed = lazy::joined({i64{keepdims}, parameter}, lazy::axes_of(axes, x))},
                       lazy::joined({x}, numbers), rule);
}

Tensor reduce(std::string_view name, Reducer reducer, const Tensor& x, const AxisSet& axes, bool keepdims) {
  return reduction(name, x, axes, keepdims, static_cast<i64>(reducer), [](const RuleCall& in) {
    const Reduced how(in);
    return how.finish(ops::reduce(in[0], static_cast<Reducer>(how.parameter), how.axes));
  });
}

Tensor extreme(Reducer reducer, const Tensor& x, const AxisSet& axes, bool keepdims) {
  Tensor result = reduce(name_of(reducer), reducer, x, axes, keepdims);
  if (x.size() == 0 && result.size() != 0) fail("{}: an empty axis has no extreme", name_of(reducer));
  return result;
}

Tensor position(Reducer reducer, const Tensor& x, std::optional<i64> axis, bool keepdims) {
  if (axis) return extreme(reducer, x, *axis, keepdims);
  const Tensor flat = extreme(reducer, ravel(x), 0, /*keepdims=*/false);
  return keepdims ? reshape(flat, Extents(x.ndim(), 1)) : flat;
}

Tensor counting(const Tensor& x) { return lazy::convert(x, lazy::counting_type(x.dtype())); }
Tensor averaging(const Tensor& x) { return is_float(part_type(x.dtype())) ? x : astype(x, DType::Float64); }

Tensor running(std::string_view name, Reducer reducer, const Tensor& x, std::optional<i64> axis) {
  return lazy::enqueue(
      {.name = name, .fixed = {static_cast<i64>(reducer), axis.value_or(0)}}, {counting(axis ? x : ravel(x))},
      [](const RuleCall& in) { return cumulative(in[0], static_cast<Reducer>(in.integer(0)), in.integer(1)); });
}

}  // namespace

Tensor sum(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return reduce("sum", Reducer::Sum, counting(x), axes, keepdims);
}
Tensor prod(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return reduce("prod", Reducer::Product, counting(x), axes, keepdims);
}
Tensor max(const Tensor& x, const AxisSet& axes, bool keepdims) { return extreme(Reducer::Max, x, axes, keepdims); }
Tensor min(const Tensor& x, const AxisSet& axes, bool keepdims) { return extreme(Reducer::Min, x, axes, keepdims); }
Tensor any(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return reduce("any", Reducer::Max, astype(x, DType::Bool), axes, keepdims);
}
Tensor all(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return reduce("all", Reducer::Min, astype(x, DType::Bool), axes, keepdims);
}
Tensor argmax(const Tensor& x, std::optional<i64> axis, bool keepdims) {
  return position(Reducer::ArgMax, x, axis, keepdims);
}
Tensor argmin(const Tensor& x, std::optional<i64> axis, bool keepdims) {
  return position(Reducer::ArgMin, x, axis, keepdims);
}
Tensor cumsum(const Tensor& x, std::optional<i64> axis) { return running("cumsum", Reducer::Sum, x, axis); }
Tensor cumprod(const Tensor& x, std::optional<i64> axis) { return running("cumprod", Reducer::Product, x, axis); }

Tensor mean(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return reduction("mean", averaging(x), axes, keepdims, 0, [](const RuleCall& in) {
    const Reduced how(in);
    return how.finish(mean(in[0], how.axes));
  });
}

Tensor logsumexp(const Tensor& x, const AxisSet& axes, bool keepdims) {
  return reduction("logsumexp", averaging(x), axes, keepdims, 0, [](const RuleCall& in) {
    const Reduced how(in);
    return how.finish(log_sum_exp(in[0], how.axes));
  });
}

Tensor var(const Tensor& x, const AxisSet& axes, bool keepdims, i64 ddof) {
  if (is_complex(x.dtype())) return var(real(x), axes, keepdims, ddof) + var(imag(x), axes, keepdims, ddof);
  const auto rule = [](const RuleCall& in) {
    const Reduced how(in);
    Expr count = 1;
    for (const i64 axis : how.axes) count = count * in[0].size(axis);
    const ops::Value squares = sum(square(moments(in[0], how.axes).centred), how.axes);
    const ops::Value freedom = maximum(ops::from_size(in.graph, count, squares.dtype()) - in[1], 0);
    return how.finish(cast(squares / freedom, in[0].dtype()));
  };
  const Tensor real = averaging(x);
  return reduction("var", real, axes, keepdims, 0, rule, {lazy::convert(ddof, arithmetic_type(real.dtype()))});
}

Tensor argsort(const Tensor& x, i64 axis, bool descending) {
  return lazy::enqueue({.name = "argsort", .fixed = {axis, i64{descending}}}, {x},
                       [](const RuleCall& in) { return argsort(in[0], in.integer(0), in.integer(1) != 0); });
}

Tensor sort(const Tensor& x, i64 axis, bool descending) {
  return take_along_axis(x, argsort(x, axis, descending), axis);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  return lazy::enqueue({.name = "searchsorted", .fixed = {i64{right}}}, lazy::promoted({sorted, values}),
                       [](const RuleCall& in) { return searchsorted(in[0], in[1], in.integer(0) != 0); });
}

}  // namespace fusile
