// Spells a reduction as one over each chunk of its rows, and one over the chunks. A variance takes each chunk around
// its own mean, and a softmax relative to its own max, so that the data are read once for both of their reductions.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace fusile::passes {

/// How the reduced axes are cut. Those not named here only count the chunks.
struct Cut {
  std::vector<int> whole;
  /// One axis may do both, and is then padded to a multiple of `part`.
  int divided = -1;
  i64 part = 1;
};

/// Of a sum of (x - mean)²: x, and the sum of it that the mean is made of.
struct Variance {
  NodeId operand;
  NodeId total;
};
std::optional<Variance> as_variance(const Graph& graph, const Node& sum);

/// How to cut the reduction over the chunks in its turn, given its operand's shape and its axes.
using CutAgain = std::function<std::optional<Cut>(const Shape&, const std::vector<int>&)>;

/// Adds the reduction `node` to `graph`, which holds its operand. `is_variance` is what `as_variance` said of it before
/// its mean was cut.
NodeId add_in_chunks(Graph& graph, const Node& node, const Cut& cut, bool is_variance, const CutAgain& cut_again = {});

}  // namespace fusile::passes
