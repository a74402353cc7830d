// What is decided about each node before any merge: whether it is ever stored, and whether it can be computed at load.
#pragma once

#include <vector>

#include "graph/rounding.h"

namespace fusile {

struct Placement {
  /// Views, iotas and scalars cost nothing to recompute, so every user gets its own copy, as index arithmetic.
  /// So it does of what dequantizes an operand of a product.
  bool inlined = false;
  /// Known when the model is loaded, and worth storing then: not much larger than the constants it is made from.
  bool constant = false;
  bool is_output = false;
  Rounds rounds = Rounds::IfStored;
  /// A guard keeps it so. No kernel therefore has a loop that may not run, and a load can be hoisted out of any loop.
  bool is_empty = false;
  /// The stored nodes that it reads, directly or through inlined ones; ascending.
  std::vector<NodeId> sources;
};

/// Records guards on sizes that may be zero. Every output of `graph` must be a node of its own, and neither an input
/// nor a constant.
std::vector<Placement> place_nodes(const Graph& graph);

/// The offset, in elements, of `index` in the stored result of `node`.
Expr storage_offset(const Node& node, std::span<const Expr> index);

/// The axes of `node` from the outermost in memory to the innermost.
std::vector<int> storage_order(const Node& node);

}  // namespace fusile
