// Makes a Fold of a counted loop, whose body has been traced once into the graph around it.
#pragma once

#include "flow/script.h"

namespace fusile::flow {

/// A Parameter node stands for whatever differs from trip to trip.
struct TracedLoop {
  /// As in `FoldSteps`.
  Expr steps;
  int counter = 0;
  Value trip;
  Values states;
  Values initial;
  /// Whether the last value of each is read.
  std::vector<bool> is_read;
  /// The parameters for a slice of each of `scanned`, along its first axis.
  Values slices;
  Values scanned;
  /// The next states, and then the slices to stack.
  Values results;
  /// It then becomes a fold only if each step would take launches of its own, for weights that fit on a GPU's chip.
  bool could_unroll = false;
};

/// The last states, where they are read, and then the stacks, or nothing if a step takes more than views, elementwise
/// work, gathers, reductions and matrix products. What is the same in each step is computed once, and products that
/// need no state for all steps at once.
std::optional<Values> fold(TracedLoop loop);

}  // namespace fusile::flow
