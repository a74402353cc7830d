// Autotuning: chooses for each launch of a run the fastest of the ways that the back end offers.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "fusile/report.h"
#include "runtime/backend.h"
#include "runtime/launch_list.h"
#include "support/hash.h"

namespace fusile {

/// By launch. Empty if nothing was tuned.
struct Tuning {
  std::vector<std::vector<Trial>> trials;
  std::vector<std::string> libraries;
  /// Null where there was no choice.
  std::vector<std::shared_ptr<const Executable>> executables;
  /// What the disk cache holds of the benchmarks.
  std::map<Digest, std::string> records;
  int kernels_compiled = 0;
};

/// Gives the launches of `list` the kernels that win at these `sizes`, and the scratch tensors that those need. Equal
/// kernels are timed once, and the results cached on disk.
Tuning tune(LaunchList& list, std::span<const i64> sizes, LibraryUse libraries, const Backend& backend);

}  // namespace fusile
