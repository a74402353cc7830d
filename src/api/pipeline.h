// The way from a traced graph to a program.
#pragma once

#include <memory>

#include "fusile/model.h"
#include "fusion/planner.h"
#include "runtime/footprint.h"
#include "runtime/program.h"
#include "runtime/tuner.h"

namespace fusile {

struct Compiled {
  Graph graph;
  Plan plan;
  Tuning tuning;
  Program program;
  /// Kept only under a memory limit.
  std::optional<Footprint> footprint;

  [[nodiscard]] bool fits(std::span<const i64> sizes, const Options& options) const {
    return !footprint || footprint->bytes(sizes) <= options.memory_limit;
  }
};

/// Only tuning and the memory limit depend on `sizes`, the values of the symbols in the call at hand.
std::shared_ptr<const Compiled> compile(const Graph& traced, std::span<const i64> sizes,
                                        const std::shared_ptr<const Backend>& backend, const Options& options);

}  // namespace fusile
