// Reductions and running totals.
#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

using Reduce = Value (*)(Value, const Axes&);

template <Reducer Kind>
Value plain(Value x, const Axes& axes) {
  return reduce(x, Kind, axes);
}

/// For the reductions that ONNX also defines on integers although they pass through real numbers.
Value as_real(Value x) { return is_float(x.dtype()) ? widen(x) : cast(x, DType::Float64); }

Value l1_norm(Value x, const Axes& axes) { return sum(abs(x), axes); }
Value sum_of_squares(Value x, const Axes& axes) { return sum(square(widen(x)), axes); }
Value l2_norm(Value x, const Axes& axes) { return sqrt(sum_of_squares(as_real(x), axes)); }
Value log_of_sum(Value x, const Axes& axes) { return log(sum(as_real(x), axes)); }
Value log_of_exponentials(Value x, const Axes& axes) { return log_sum_exp(as_real(x), axes); }

template <Reduce Function>
Value import_reduce(Call& call) {
  const Value x = call.input(0);
  Axes axes = call.integer_list("axes", 1).value_or(Axes());
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  const Value result = cast(Function(x, axes), x.dtype());
  return call.flag("keepdims", true) ? result : squeeze(result, axes);
}

template <Reducer Kind>
Value import_position(Call& call) {
  const Value x = call.input(0);
  const i64 axis = call.integer("axis", 0);
  const bool last = call.flag("select_last_index");
  Value position = reduce(last ? flip(x, axis) : x, Kind, {axis});
  if (last) position = from_size(call.graph(), x.size(axis) - 1) - position;
  return call.flag("keepdims", true) ? position : squeeze(position, {axis});
}

template <Reducer Kind>
Value import_cumulative(Call& call) {
  const i64 axis = call.graph().sizes().pin(call.size_input(1));
  const bool backwards = call.flag("reverse");
  const auto orient = [&](Value x) { return backwards ? flip(x, axis) : x; };
  return orient(cumulative(orient(call.input(0)), Kind, axis, call.flag("exclusive")));
}

}  // namespace

const Operators kReductionOperators{
    {"ArgMax", 1, 1, 1, import_position<Reducer::ArgMax>},
    {"ArgMin", 1, 1, 1, import_position<Reducer::ArgMin>},
    {"CumProd", 26, 2, 2, import_cumulative<Reducer::Product>},
    {"CumSum", 11, 2, 2, import_cumulative<Reducer::Sum>},
    {"LogCumSumExp", 29, 1, 1,
     [](Call& call) { return cumulative_log_sum_exp(call.input(0), call.integer("axis", 0)); }},
    {"ReduceL1", 1, 1, 2, import_reduce<l1_norm>},
    {"ReduceL2", 1, 1, 2, import_reduce<l2_norm>},
    {"ReduceLogSum", 1, 1, 2, import_reduce<log_of_sum>},
    {"ReduceLogSumExp", 1, 1, 2, import_reduce<log_of_exponentials>},
    {"ReduceMax", 1, 1, 2, import_reduce<plain<Reducer::Max>>},
    {"ReduceMean", 1, 1, 2, import_reduce<mean>},
    {"ReduceMin", 1, 1, 2, import_reduce<plain<Reducer::Min>>},
    {"ReduceProd", 1, 1, 2, import_reduce<plain<Reducer::Product>>},
    {"ReduceSum", 1, 1, 2, import_reduce<sum>},
    {"ReduceSumSquare", 1, 1, 2, import_reduce<sum_of_squares>},
};

}  // namespace fusile::onnx
