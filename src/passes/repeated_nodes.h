#pragma once

#include "graph/graph.h"
#include "support/dtype.h"

namespace fusile::passes {

/// Adds a node that is computed twice. Either one may come to be stored, so a 16-bit result is rounded, by a cast to
/// its own type, which nothing may simplify afterwards.
inline NodeId add_repeated(Graph& graph, Node node) {
  const bool is_wider = is_half(node.type.dtype) && class_of(node.op) == OpClass::Elementwise && node.op != Op::Cast;
  const NodeId id = graph.add(std::move(node));
  return is_wider ? graph.add({.op = Op::Cast, .operands = {id}, .type = graph[id].type}) : id;
}

}  // namespace fusile::passes
