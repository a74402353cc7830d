#pragma once

#include <optional>

#include "graph/graph.h"
#include "target/target.h"

namespace fusile::passes {

/// Of a sum of (x - mean)²: x, and the sum of it that the mean is made of.
struct Variance {
  NodeId operand;
  NodeId total;
};
std::optional<Variance> as_variance(const Graph& graph, const Node& sum);

/// Whether the rows of a Reduce node are too long for a worker to keep on chip for a second pass.
bool outgrows_chip(const Graph& graph, const Node& reduction, const Target& target);

/// Turns a reduction that would keep few workers busy for long into one over each chunk of its rows, and one over
/// the chunks. A variance takes each chunk around its own mean, and a softmax relative to its own max, so that the data
/// are read once for both reductions.
///
/// A target without a `longest_row` has only the groups of channels-last images cut, into lines of pixels, so that its
/// vectors can lie along all the channels.
///
/// Equal nodes must be merged before and after.
Graph split_long_reductions(const Graph& graph, const Target& target);

}  // namespace fusile::passes
