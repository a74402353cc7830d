#pragma once

#include "graph/graph.h"
#include "support/dtype.h"

namespace fusile {

/// Whether the node shows the elements of its first operand in other places, as every view but a concatenation does.
inline bool is_view_of_one(const Node& node) { return class_of(node.op) == OpClass::View && node.op != Op::Concat; }

/// Whether the node widens 16-bit floats or bytes to 32 bits. Like a view, it is never stored: its readers read its
/// operand.
inline bool is_widening_cast(const Graph& graph, const Node& node) {
  if (node.op != Op::Cast) return false;
  const DType source = graph[node.operands.front()].type.dtype;
  return (node.type.dtype == DType::Float32 && is_half(source)) || (node.type.dtype == DType::Int32 && is_byte(source));
}

}  // namespace fusile
