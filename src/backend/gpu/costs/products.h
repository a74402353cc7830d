// The demands of GEMMs and GEMVs.
#pragma once

#include "backend/gpu/costs/passes.h"
#include "backend/gpu/costs/sketch.h"

namespace fusile {

/// The parts that compute the products of `stage` in tiles, and write `stores`. They take the cycles of the machine's
/// own ranking, and then those of the prologue and the epilogue. Most merges change only the epilogue, so the products
/// are ranked without it.
std::vector<Demand> demands_of_gemm(const SizedNest& sized, const Machine& machine, ScheduleCache& schedules,
                                    const Stage& stage, const std::vector<int>& stores);

/// Adds what the ranking of a chain leaves out: the cache traffic of the loads for each of its scores, such as a bias.
void add_loads_of_scores(const SizedNest& sized, const Machine& machine, Demand& chain);

/// Nor does it know of stores with axes that no product has, as where a gate scales all the pixels of an image.
void add_further_stores(const SizedNest& sized, Demand& chain);

/// With the statistics that each block works out first.
Demand demand_of_matvec(const SizedNest& sized, const Machine& machine, const Stage& stage,
                        const std::vector<int>& stores);

}  // namespace fusile
