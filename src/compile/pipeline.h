// The way from a traced graph to a program.
#pragma once

#include <functional>
#include <memory>

#include "compile/folds.h"
#include "fusile/array.h"
#include "fusile/info.h"
#include "fusile/options.h"
#include "fusion/planner.h"
#include "runtime/footprint.h"
#include "runtime/program.h"
#include "runtime/tuner.h"

namespace fusile {

struct Compiled {
  Graph graph;
  Plan plan;
  std::vector<PlannedFold> folds;
  Tuning tuning;
  Program program;
  /// Kept only under a memory limit.
  std::optional<Footprint> footprint;

  [[nodiscard]] Stats stats() const {
    return {.kernels_compiled = program.kernels_compiled() + tuning.kernels_compiled,
            .weight_bytes = program.weight_bytes()};
  }

  [[nodiscard]] bool fits(std::span<const i64> sizes, const Options& options) const {
    return !footprint || footprint->bytes(sizes) <= options.memory_limit;
  }
};

/// The counts add up; of the sizes, the larger stays.
void operator+=(Stats& total, const Stats& more);

/// What all variants of a model are compiled with.
struct Toolchain {
  std::shared_ptr<const Backend> backend;  ///< Null on the reference device.
  Options options;
  /// The user's own, which come before all others. It may be empty.
  std::function<Graph(const Graph&)> passes;
  /// Null unless the model comes from a saved file.
  std::shared_ptr<const SavedConstants> saved;
};

/// `sizes` holds the values of the symbols in the call at hand. Only tuning and the memory limit depend on them, and
/// which alternatives are compiled first.
std::shared_ptr<const Compiled> compile(const Graph& traced, std::span<const i64> sizes, const Toolchain& toolchain);

}  // namespace fusile
