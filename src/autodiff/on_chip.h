#pragma once

#include <memory>
#include <utility>

#include "graph/graph.h"

namespace fusile::autodiff {

/// The nodes that are added while it lives become one kernel, whatever the planner estimates.
class OnChip {
 public:
  explicit OnChip(Graph& graph) : graph_(graph), outer_(graph.origin()) {
    Origin origin = outer_ ? *outer_ : Origin{"value", "Gradient"};
    origin.stays_on_chip = true;
    graph_.set_origin(std::make_shared<const Origin>(std::move(origin)));
  }
  OnChip(const OnChip&) = delete;
  OnChip& operator=(const OnChip&) = delete;
  ~OnChip() { graph_.set_origin(outer_); }

 private:
  Graph& graph_;
  std::shared_ptr<const Origin> outer_;
};

}  // namespace fusile::autodiff
