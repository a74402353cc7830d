#pragma once

#include "graph/graph.h"

namespace fusile {

/// Whether it is uninitialized memory, or one of the updates that fill it. Each writes a part of its own.
inline bool is_being_filled(const Graph& graph, NodeId id) {
  while (graph[id].op == Op::SetSlice) id = graph[id].operands.front();
  return graph[id].op == Op::Uninitialized;
}

}  // namespace fusile
