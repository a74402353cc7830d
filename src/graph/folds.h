// Questions about folds.
#pragma once

#include "graph/graph.h"

namespace fusile {

inline bool is_part_of_fold(const Node& node) { return node.op == Op::Fold || node.op == Op::FoldResult; }

/// Whether only a run gives the node's value, even if its operands are constants.
inline bool needs_run(const Node& node) {
  return node.op == Op::Input || node.op == Op::Parameter || node.op == Op::Fold;
}

}  // namespace fusile
