#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Shortens the work around a sort by group, as models spell it.
///
/// - Counts of few values, and their running sums, become one reduction, which does not wait for the sort.
/// - A comparison of integers that their ranges decide becomes a constant.
/// - A scatter by the sort's order becomes a gather by its inverse, and that, like a sort of the order, a search.
///   So do the gradients of gathers by the order, by its inverse and by its quotient.
Graph simplify_routing(Graph graph);

}  // namespace fusile::passes
