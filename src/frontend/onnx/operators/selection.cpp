// Operators whose results have as many elements as the data selects.
#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "ops/compaction.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;
using flow::Operands;

Variable read_count(Expansion& node, Variable mask) {
  return node.read_size(node.add({mask}, [](Graph&, const Operands& in) { return count_nonzero(*in[0]); }));
}

Value flattened(Value x) { return reshape(x, {product(x.shape())}); }

Variables expand_nonzero(Expansion& node) {
  const auto import = [](Call& call) {
    return Values{transpose(argwhere(call.input(0), as_sizes(call.extra(0)).front()), {1, 0})};
  };
  return node.add_node(import, {read_count(node, node.input(0))});
}

Variables expand_compress(Expansion& node) {
  const auto import = [](Call& call) {
    const Value x = call.has("axis") ? call.input(0) : flattened(call.input(0));
    return Values{compress(x, call.input(1), call.integer("axis", 0), as_sizes(call.extra(0)).front())};
  };
  return node.add_node(import, {read_count(node, node.input(1))});
}

/// Whether each of the rows, which are sorted, differs from the one before it. All NaNs are one value.
Value starts_of_runs(Value rows) {
  Graph& graph = *rows.graph;
  const Value number = iota(graph, {rows.size(0)});
  const Value before = take(rows, maximum(number - 1, 0), 0);
  const Value differs = not_equal(rows, before) & ~(is_nan(rows) & is_nan(before));
  return equal(number, 0) | not_equal(squeeze(sum(cast(differs, DType::Int32), {1}), {1}), 0);
}

/// Its extra values: the order that sorts the slices, where runs of equal ones start in it, and how many do.
Values import_unique(Call& call) {
  Graph& graph = call.graph();
  const Value order = call.extra(0);
  const Expr count = as_sizes(call.extra(2)).front();
  const Value starts = compress(iota(graph, order.shape()), call.extra(1), 0, count);
  Value firsts = take(order, starts, 0);
  Value counts = narrow(pad(starts, {{0, 1}}, from_size(graph, order.size(0))), 0, 1, count) - starts;
  Value runs = cumulative(cast(call.extra(1), DType::Int64), Reducer::Sum, 0) - 1;
  if (!call.flag("sorted", true)) {
    const Value by_appearance = argsort(firsts, 0);
    runs = take(put(firsts, by_appearance, iota(graph, {count}), 0), runs, 0);
    counts = take(counts, by_appearance, 0);
    firsts = take(firsts, by_appearance, 0);
  }
  const Value x = call.has("axis") ? call.input(0) : flattened(call.input(0));
  return {take(x, firsts, call.integer("axis", 0)), firsts, put(order, order, runs, 0), counts};
}

Variables expand_unique(Expansion& node) {
  const auto axis = node.call().has("axis") ? std::optional(node.call().integer("axis")) : std::nullopt;
  const Variable rows = node.add({node.input(0)}, [axis](Graph&, const Operands& in) {
    if (!axis) return expand_dims(flattened(*in[0]), {1});
    const Value slices = move_axis(*in[0], *axis, 0);
    const Shape shape = slices.shape();
    return reshape(slices, {shape.front(), product(std::span(shape).subspan(1))});
  });
  // A stable sort by each column, from the last to the first.
  const auto by_column = [](Graph& graph, const Operands& in) {
    const Value column = take(*in[2], from_size(graph, in[2]->size(1) - 1) - *in[0], 1);
    return Values{take(*in[1], argsort(take(column, *in[1], 0), 0), 0)};
  };
  const Variable columns =
      node.add({rows}, [](Graph& graph, const Operands& in) { return from_size(graph, in[0]->size(1)); });
  const Variable unsorted =
      node.add({rows}, [](Graph& graph, const Operands& in) { return iota(graph, {in[0]->size(0)}); });
  const Variable order = node.repeat({.count = columns, .carried = {unsorted}, .shared = {rows}}, by_column).front();
  const Variable starts =
      node.add({rows, order}, [](Graph&, const Operands& in) { return starts_of_runs(take(*in[0], *in[1], 0)); });
  return node.add_node(import_unique, {order, starts, read_count(node, starts)});
}

}  // namespace

const Operators kSelectionOperators{
    {"Compress", 9, 2, 2, expand_compress},
    {"NonZero", 9, 1, 1, expand_nonzero},
    {"Unique", 11, 1, 1, expand_unique},
};

}  // namespace fusile::onnx
