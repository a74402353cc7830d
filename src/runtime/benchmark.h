// Benchmarks the ways to run one launch, for autotuning and profiling.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "runtime/backend.h"
#include "runtime/launch_list.h"

namespace fusile {

struct Benchmark {
  const Launch& launch;
  std::span<const StoredTensor> tensors;
  std::span<const i64> sizes;
  /// Whether a run reads so many weights that each has left the cache by the next.
  bool has_cold_weights = false;
  /// By tensor, where a run holds the data that the benchmark is to copy. Without them it makes data up.
  std::span<void* const> addresses;
};

struct Measurement {
  double us = 0;
  /// Whether its results are those of the first candidate, but for rounding.
  bool agrees = true;
};

/// Whether no launch of a run writes it.
bool is_given(const StoredTensor& tensor);

/// Whether those of the tensors in `read` that are given make for `Benchmark::has_cold_weights`.
bool outgrow_cache(std::span<const StoredTensor> tensors, const std::set<int>& read, std::span<const i64> sizes,
                   const Target& target);

/// Each candidate has its executable.
std::vector<Measurement> run_benchmark(const Benchmark& benchmark, std::span<const Candidate> candidates,
                                       const Backend& backend);

}  // namespace fusile
