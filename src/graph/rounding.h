// Which 16-bit floats must be rounded although a kernel could keep them in float32.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace fusile {

enum class Rounds : std::uint8_t {
  /// A kernel rounds what it stores itself, for its own readers too.
  IfStored,
  /// Also if the kernel stores a copy, such as a concatenation or a maximum. No second kernel may compute it, then.
  IfCopyIsStored,
  /// A copy of it is an output while something else reads it too; or it is compared, tested or made a whole number; or
  /// such a decision follows from it through elementwise work, which fusion must not tip.
  Always,
};

/// For each node, when all its readers must see it rounded to its 16-bit type.
std::vector<Rounds> find_roundings(const Graph& graph);

/// Whether storing the node stores a copy of 16-bit elements, as `Rounds::IfCopyIsStored` means it.
bool copies_halves(const Graph& graph, NodeId id);

}  // namespace fusile
