// A plain, slow interpreter of the graph: the oracle that compiled kernels are compared with.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace fusile::reference {

enum class Rounding : std::uint8_t {
  /// Floats stay in float64, but for the casts that the graph spells out, what always `Rounds`, and the results.
  WhereSeen,
  /// Each node's result is rounded to its type, as a runtime without fusion would. Folding uses this.
  AtEveryNode,
};

/// The values of the nodes in `wanted`, computing only what they depend on. `sizes` holds the symbols' values.
std::vector<Array> evaluate(const Graph& graph, std::span<const NodeId> wanted, std::span<const Array> inputs,
                            std::span<const i64> sizes, Rounding rounding);

}  // namespace fusile::reference
