// A team for each point of some axes, its row. It goes through the row once for each pass; what a later pass needs
// again is computed again, from the cache.
#pragma once

#include "backend/webgpu/host/steps.h"
#include "backend/webgpu/rows/team.h"

namespace fusile::webgpu {

/// Loop terms over the same axes.
struct Pass {
  std::vector<TermId> results;
  Walk walk;
};

/// For the reductions and products of a stage that are marked in `needed`.
std::vector<Pass> plan_passes(const Task& task, const Stage& stage, const std::vector<bool>& needed);

class RowWriter {
 public:
  /// Sets the part's blocks. `rows` has the outermost axis first.
  RowWriter(const Task& task, Part& part, Team team, const std::vector<int>& rows);

  /// At the team's row.
  Scope& scope() { return top_.scope; }
  [[nodiscard]] Expr member() const { return team_.member(top_.thread); }
  [[nodiscard]] Expr team_number() const { return team_.number(top_.thread); }

  void write_pass(const Pass& pass);
  void write_stores(std::span<const int> stores);

 private:
  void write_walk(Scope& scope, const Walk& walk, const Work& work) const;

  const Task& task_;
  Part& part_;
  Team team_;
  IndexSet rows_;
  PartScope top_;
  Expr wanted_row_;
};

}  // namespace fusile::webgpu
