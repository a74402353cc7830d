#pragma once

#include "graph/graph.h"

namespace fusile {

/// Whether the node shows the elements of its first operand in other places, as every view but a concatenation does.
inline bool is_view_of_one(const Node& node) { return class_of(node.op) == OpClass::View && node.op != Op::Concat; }

}  // namespace fusile
