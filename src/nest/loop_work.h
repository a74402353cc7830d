// Counts the instructions of a loop nest, as a back end would emit it: vectors along one axis, and every term in the
// outermost loop that it can stand in.
#pragma once

#include <span>
#include <vector>

#include "nest/nest.h"
#include "target/target.h"

namespace fusile {

/// A device, and values for the size symbols.
struct Setting {
  const Target& target;
  std::span<const i64> sizes;

  /// At least one: typical sizes need not satisfy a variant's guards.
  [[nodiscard]] double count(const Expr& size) const;
  [[nodiscard]] double points(const Nest& nest, IndexSet axes) const;
};

/// Loops over `outer`, and within that over `inner`, which evaluate `roots` and write `stores`.
struct Sweep {
  IndexSet outer = 0;
  IndexSet inner = 0;
  /// In either set, or -1 for scalar code.
  int lane_axis = -1;
  std::vector<TermId> roots;
  std::vector<int> stores;
};

struct LoopWork {
  double instructions = 0;
  /// Those of them that stand in reductions which are nested in the sweep.
  double nested_instructions = 0;
};

/// The terms marked in `on_chip` are read, not computed.
LoopWork work_of(const Nest& nest, const Sweep& sweep, const std::vector<bool>& on_chip, const Setting& setting);

/// Sets the sweep's lane axis to the candidate that needs the fewest instructions, and returns that work.
LoopWork choose_lane_axis(const Nest& nest, Sweep& sweep, IndexSet candidates, const std::vector<bool>& on_chip,
                          const Setting& setting);

/// The sweep of a Reduce or Store stage.
Sweep sweep_of(const Nest& nest, const Stage& stage);

/// Where whole rows of a product stay on chip: the computed terms that are the same for every row, such as a padding
/// mask. They are worked out once for each point of the batch, before the first stage.
std::vector<TermId> column_terms(const Nest& nest);

/// Marks the column terms, and what the stages before `stage` have left on chip.
std::vector<bool> on_chip_before(const Nest& nest, std::size_t stage);

}  // namespace fusile
