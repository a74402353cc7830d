// The demands of GEMMs and GEMVs.
#pragma once

#include <unordered_map>

#include "backend/gpu/costs/passes.h"

namespace fusile {

/// A GEMM takes the cycles of the machine's own ranking of its main loops, and then those of its prologue and epilogue.
/// Ranking takes long, and most merges change only the epilogue. So each main loop is ranked once, without any.
class GemmCosts {
 public:
  explicit GemmCosts(const Machine& machine) : machine_(machine) {}

  /// The parts that compute the products of `stage` in tiles, and write `stores`.
  std::vector<Demand> demands_of(const SizedNest& sized, TensorTable tensors, const Stage& stage,
                                 const std::vector<int>& stores);

 private:
  const Machine& machine_;
  /// By the hash of the products.
  std::unordered_map<std::uint64_t, std::vector<Demand>> main_loops_;
};

/// With the statistics that each block works out first.
Demand demand_of_matvec(const SizedNest& sized, const Machine& machine, const Stage& stage,
                        const std::vector<int>& stores);

}  // namespace fusile
