// Finds the nodes from narrow products such as Q·Kᵀ to the weights of a product such as P·V, which a backward pass can
// compute again a tile at a time: any elementwise work, and sums and maxima over the keys.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "autodiff/activity.h"

namespace fusile::autodiff {

struct ScoreTile {
  Value pv;

  // With an element for each query and key.
  std::set<NodeId> products;
  /// Elementwise nodes and reshapes.
  std::set<NodeId> computed;
  /// Broadcasts along the keys.
  std::set<NodeId> spread;
  /// What else those read, such as a mask.
  std::set<NodeId> given;

  // With an element for each query.
  std::set<NodeId> sums;
  /// Row maxima on which the weights do not depend, as a softmax does not.
  std::set<NodeId> shifts;
  /// The arithmetic between those and `spread`.
  std::set<NodeId> rows;

  /// For each sum of exponentials, its shift. That is -inf, and the sum NaN, for a query that sees no key.
  std::map<NodeId, NodeId> shift_of_sum;
  /// The divisions by a value of the row to whose result the weights, and no sum, are proportional.
  std::set<NodeId> normalizations;

  /// Whether a value of the row follows from a reduction of the tile.
  [[nodiscard]] bool is_statistic(NodeId id) const {
    return sums.contains(id) || shifts.contains(id) || rows.contains(id);
  }
};

/// Absent unless `pv` is such a product, and repeating its scores takes less time than storing them.
std::optional<ScoreTile> find_score_tile(Value pv, const Activity& activity);

}  // namespace fusile::autodiff
