// Operators that read, write or select by position, and the losses, which pick a class.
#include "frontend/onnx/operators.h"
#include "frontend/operators/definitions.h"

namespace fusile::onnx {
namespace {

using namespace ops;

Value import_one_hot(Call& call) {
  Graph& graph = call.graph();
  const Expr depth = as_sizes(cast(call.scalar_input(1), DType::Int64)).front();
  const i64 axis = call.integer("axis", -1);
  Value indices = expand_dims(cast(call.input(0), DType::Int64), {axis});
  if (call.opset() >= 11) indices = where(less(indices, 0), indices + from_size(graph, depth), indices);
  const Value classes = align_at(iota(graph, {depth}), normalize_axis(axis, indices.rank()), indices.rank());
  const Values off_and_on = split(reshape(call.input(2), {2}), 0, {1, 1});
  return where(equal(indices, classes), off_and_on[1], off_and_on[0]);
}

Value import_trilu(Call& call) {
  const Value edge = call.optional_input(1) ? call.scalar_input(1) : from_size(call.graph(), 0);
  return (call.flag("upper", true) ? define_triu : define_tril)(call.input(0), edge);
}

Value import_reverse_sequence(Call& call) {
  const Value x = call.input(0);
  const int time_axis = normalize_axis(call.integer("time_axis", 0), x.rank());
  const Value lengths = align_at(call.input(1), normalize_axis(call.integer("batch_axis", 1), x.rank()), x.rank());
  const Value time = iota(call.graph(), x.shape(), time_axis);
  const Value mirrored = lengths - 1 - time;
  return take_along_axis(x, where(less(time, lengths), mirrored, time), time_axis);
}

/// `scatter` takes the data, the updates and a reducer.
template <typename Scatter>
Value scatter_with_reduction(Call& call, const Scatter& scatter) {
  const Value x = call.input(0);
  const Value updates = call.input(2);
  const bool is_bool = x.dtype() == DType::Bool;
  if (call.text("reduction", "") != "mean") {
    return scatter(x, updates,
                   call.choice<std::optional<Reducer>>("reduction", {{"none", std::nullopt},
                                                                     {"add", is_bool ? Reducer::Max : Reducer::Sum},
                                                                     {"mul", is_bool ? Reducer::Min : Reducer::Product},
                                                                     {"max", Reducer::Max},
                                                                     {"min", Reducer::Min}}));
  }
  const DType wide = is_float(x.dtype())        ? arithmetic_type(x.dtype())
                     : bits_of(x.dtype()) == 64 ? x.dtype()
                                                : DType::Int64;
  const Value total = scatter(cast(x, wide), cast(updates, wide), Reducer::Sum);
  const Value one = scalar_like(total, 1);
  const Value count = scatter(broadcast_to(one, x.shape()), one, Reducer::Sum);
  // Integers are rounded down.
  return cast((is_float(wide) ? total : total - remainder(total, count)) / count, x.dtype());
}

Values import_top_k(Call& call) {
  const Value x = call.input(0);
  const i64 axis = call.integer("axis", -1);
  const Expr count = call.opset() < 10 ? call.integer("k") : call.size_input(1);
  if (!x.sizes().may_be_at_most(0, count) || !x.sizes().may_be_at_most(count, x.size(axis))) {
    fail("cannot take {} elements of axis {} of {}", x.sizes().describe(count), axis, x.sizes().describe(x.shape()));
  }
  call.disregard("sorted");  // Any order will do then.
  const Value positions = narrow(argsort(x, axis, call.flag("largest", true)), axis, 0, count);
  return {take_along_axis(x, positions, axis), positions};
}

Value import_scatter_elements(Call& call) {
  return scatter_with_reduction(call, [&](Value x, Value updates, std::optional<Reducer> reducer) {
    return put_along_axis(x, call.input(1), updates, call.integer("axis", 0), reducer);
  });
}

Value import_scatter_nd(Call& call) {
  return scatter_with_reduction(call, [&](Value x, Value updates, std::optional<Reducer> reducer) {
    return scatter_nd(x, call.input(1), updates, {}, reducer);
  });
}

Value import_tensor_scatter(Call& call) {
  Graph& graph = call.graph();
  const Value cache = call.input(0);
  const Value updates = call.input(1);
  const int axis = normalize_axis(call.integer("axis", -2), cache.rank());
  const bool wraps = call.choice<bool>("mode", {{"linear", false}, {"circular", true}});
  if (axis == 0) fail("the sequence cannot be axis 0, which is the batch");
  const std::optional<Value> starts = call.optional_input(2);
  if (!starts) return put_slice(cache, updates, axis, 0);
  const Value steps = align_at(iota(graph, {updates.size(axis)}), axis, cache.rank());
  Value positions = steps + align_at(*starts, 0, cache.rank());
  if (wraps) positions = remainder(positions, from_size(graph, cache.size(axis)));
  return put_along_axis(cache, broadcast_to(positions, updates.shape()), updates, axis);
}

Value negative_log_likelihood(Call& call, Value log_probabilities) {
  enum class Summary : std::uint8_t { Mean, Sum, None };
  const auto summary =
      call.choice<Summary>("reduction", {{"mean", Summary::Mean}, {"sum", Summary::Sum}, {"none", Summary::None}});
  Value labels = call.input(1);
  std::optional<Value> ignored;
  if (call.has("ignore_index")) {
    ignored = equal(cast(labels, DType::Int64), from_size(call.graph(), call.integer("ignore_index")));
    labels = where(*ignored, 0, labels);
  }
  Value loss = -widen(squeeze(take_along_axis(log_probabilities, expand_dims(labels, {1}), 1), {1}));
  Value weights = broadcast_to(scalar_like(loss, 1), loss.shape());
  if (const auto class_weights = call.optional_input(2)) {
    weights = widen(take(*class_weights, labels, 0));
    loss = loss * weights;
  }
  if (ignored) {
    loss = where(*ignored, 0, loss);
    weights = where(*ignored, 0, weights);
  }
  const Axes all = axis_range(0, loss.rank());
  if (summary != Summary::None) loss = squeeze(sum(loss, all), all);
  if (summary == Summary::Mean) loss = loss / squeeze(sum(weights, all), all);
  return cast(loss, call.input(0).dtype());
}

Values import_softmax_cross_entropy(Call& call) {
  const Value log_probabilities = precise_log_softmax(widen(call.input(0)), {1});
  return {negative_log_likelihood(call, log_probabilities), cast(log_probabilities, call.input(0).dtype())};
}

}  // namespace

const Operators kIndexingOperators{
    {"Gather", 1, 2, 2, [](Call& call) { return take(call.input(0), call.input(1), call.integer("axis", 0)); }},
    {"GatherElements", 11, 2, 2,
     [](Call& call) { return take_along_axis(call.input(0), call.input(1), call.integer("axis", 0)); }},
    {"GatherND", 11, 2, 2,
     [](Call& call) { return gather_nd(call.input(0), call.input(1), call.integer("batch_dims", 0)); }},
    {"NegativeLogLikelihoodLoss", 12, 2, 3, [](Call& call) { return negative_log_likelihood(call, call.input(0)); }},
    {"OneHot", 9, 3, 3, import_one_hot},
    {"ReverseSequence", 10, 2, 2, import_reverse_sequence},
    {"Scatter", 9, 3, 3, import_scatter_elements},
    {"ScatterElements", 11, 3, 3, import_scatter_elements},
    {"ScatterND", 11, 3, 3, import_scatter_nd},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, import_softmax_cross_entropy},
    {"TensorScatter", 24, 2, 3, import_tensor_scatter},
    {"TopK", 1, 1, 2, import_top_k},
    {"Trilu", 14, 1, 2, import_trilu},
};

}  // namespace fusile::onnx
