#include "ops/bounds.h"

#include "ops/elementwise.h"

namespace fusile::ops {

// The mark of a bound is a broadcast from a scalar to a scalar. Nothing else makes one, whatever looks for a number
// sees through it, and simplifying removes it.

Value bounded(Op op, Value x, Value bound) {
  Graph& graph = *x.graph;
  // A constant has no derivative, and the mark would keep it from being folded.
  if (is_float(x.dtype()) && bound.rank() == 0 && graph[x.id].op != Op::Constant) {
    bound.id = graph.add({.op = Op::Broadcast, .operands = {bound.id}, .type = {bound.dtype(), {}}});
  }
  return elementwise(op, {x, bound});
}

bool is_bound(Value operand) {
  const Graph& graph = *operand.graph;
  for (NodeId id = operand.id; graph[id].op == Op::Broadcast; id = graph[id].operands.front()) {
    if (graph[id].type.rank() == 0) return true;
  }
  return false;
}

}  // namespace fusile::ops
