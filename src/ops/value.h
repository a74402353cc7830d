// A handle on a node, and the one way in which composites add nodes to a graph.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "support/dtype.h"

namespace fusile::ops {

/// The accessors return copies, because references into a graph do not survive the next node.
struct Value {
  Graph* graph = nullptr;
  NodeId id = 0;

  [[nodiscard]] DType dtype() const { return (*graph)[id].type.dtype; }
  [[nodiscard]] int rank() const { return (*graph)[id].type.rank(); }
  [[nodiscard]] Shape shape() const;
  /// A negative axis counts from the end, here and in every function of this namespace.
  [[nodiscard]] Expr size(i64 axis) const;
  [[nodiscard]] SizeEnv& sizes() const { return graph->sizes(); }
};

using Axes = std::vector<i64>;

/// Adds `node` to the graph or, if its operands are small constants or sizes, its result. Folding records no guard,
/// reads no large constant, and never makes a tensor larger by broadcasting.
Value emit(Graph& graph, Node node);

Value constant(Graph& graph, Array array);
Value scalar(Graph& graph, DType dtype, Scalar value);
/// A scalar of `like`'s element type.
Value scalar_like(Value like, double value);

/// The number in all elements of a real constant, or of a broadcast of one.
std::optional<double> uniform_number(Value x);

/// An int64 tensor of a fixed shape; a constant if all of `values` are.
Value from_sizes(Graph& graph, std::vector<Expr> values, const std::vector<i64>& shape);
/// A size as a scalar of type `dtype`.
Value from_size(Graph& graph, const Expr& value, DType dtype = DType::Int64);

/// Copies `callee` into `graph`, where `arguments` stand for its inputs, and returns its outputs there.
std::vector<Value> inline_call(Graph& graph, const Graph& callee, const std::vector<Value>& arguments);

/// `axis` in [0, rank); throws if it is out of range.
int normalize_axis(i64 axis, int rank);
/// In the given order; throws if an axis repeats.
std::vector<int> normalize_axes(const Axes& axes, int rank);
/// The axes from `first` up to, but not including, `last`.
Axes axis_range(i64 first, i64 last);

/// The sizes, if they are all constants.
std::optional<std::vector<i64>> fixed_shape(std::span<const Expr> shape);

}  // namespace fusile::ops
