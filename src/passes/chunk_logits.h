#pragma once

#include "graph/graph.h"

namespace fusile::passes {

/// Takes a huge, wide product through all that follows it an eighth of its rows at a time, as the logits of a language
/// model through its loss and their gradients. What sums over the rows, such as the weights' gradient, adds up in
/// place.
///
/// The product stays whole if it leaves as an output, or if anything large needs a sum over its rows first.
Graph chunk_logits(Graph graph);

}  // namespace fusile::passes
