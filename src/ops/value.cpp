#include "ops/value.h"

#include <algorithm>
#include <utility>

#include "support/complex.h"
#include "support/text.h"

namespace fusile::ops {

Shape Value::shape() const {
  Shape shape = (*graph)[id].type.shape;
  for (Expr& size : shape) size = sizes().simplify(size);
  return shape;
}

Expr Value::size(i64 axis) const { return sizes().simplify((*graph)[id].type.shape[normalize_axis(axis, rank())]); }

Value constant(Graph& graph, Array array) {
  return {&graph, graph.add({.op = Op::Constant, .attributes = Literal{std::move(array)}})};
}

Value scalar(Graph& graph, DType dtype, Scalar value) {
  const Array array(dtype, {});
  write_element(as_pairs(array), 0, value);
  if (is_complex(dtype)) write_element(as_pairs(array), 1, 0.0);
  return constant(graph, array);
}

Value scalar_like(Value like, double value) {
  return scalar(*like.graph, like.dtype(), scalar_of(part_type(like.dtype()), value));
}

std::optional<double> uniform_number(Value x) {
  const Node* node = &(*x.graph)[x.id];
  while (node->op == Op::Broadcast || node->op == Op::Reshape) node = &(*x.graph)[node->operands.front()];
  const auto* literal = std::get_if<Literal>(&node->attributes);
  if (literal == nullptr || literal->array.size() != 1 || is_complex(node->type.dtype)) return std::nullopt;
  return std::visit([](auto number) { return static_cast<double>(number); }, read_element(literal->array, 0));
}

Value from_sizes(Graph& graph, std::vector<Expr> values, const std::vector<i64>& shape) {
  for (Expr& value : values) value = graph.sizes().simplify(value);
  if (const auto numbers = fixed_shape(values)) {
    const Array array(DType::Int64, shape);
    FUSILE_ASSERT(std::ssize(values) == array.size());
    for (i64 i = 0; i < array.size(); ++i) write_element(array, i, (*numbers)[i]);
    return constant(graph, array);
  }
  const Type type{DType::Int64, Shape(shape.begin(), shape.end())};
  return {&graph, graph.add({.op = Op::Sizes, .attributes = SizeList{std::move(values)}, .type = type})};
}

Value from_size(Graph& graph, const Expr& value, DType dtype) {
  const Value size = from_sizes(graph, {value}, {});
  return dtype == DType::Int64 ? size : emit(graph, {.op = Op::Cast, .operands = {size.id}, .type = {dtype, {}}});
}

int normalize_axis(i64 axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> normalize_axes(const Axes& axes, int rank) {
  std::vector<int> normal;
  for (const i64 given : axes) {
    const int axis = normalize_axis(given, rank);
    if (std::ranges::count(normal, axis) != 0) fail("axis {} is repeated in {}", axis, shape_text(axes));
    normal.push_back(axis);
  }
  return normal;
}

Axes axis_range(i64 first, i64 last) {
  Axes axes;
  for (i64 axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

std::vector<Value> inline_call(Graph& graph, const Graph& callee, const std::vector<Value>& arguments) {
  std::vector<NodeId> copies;
  for (NodeId id = 0; id < callee.size(); ++id) {
    Node node = callee[id];
    for (NodeId& operand : node.operands) operand = copies[operand];
    copies.push_back(node.op == Op::Input ? arguments[node.get<InputPosition>().position].id
                                          : graph.add(std::move(node)));
  }
  std::vector<Value> results;
  for (const NamedNode& output : callee.outputs()) results.push_back({&graph, copies[output.node]});
  return results;
}

std::optional<std::vector<i64>> fixed_shape(std::span<const Expr> shape) {
  std::vector<i64> sizes;
  for (const Expr& size : shape) {
    if (!size.is_constant()) return std::nullopt;
    sizes.push_back(size.constant_part());
  }
  return sizes;
}

}  // namespace fusile::ops
