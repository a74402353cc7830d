#include "backend/gpu/cost_model.h"

#include <algorithm>

#include "backend/gpu/costs/products.h"
#include "backend/gpu/costs/rows.h"
#include "backend/gpu/scheduler.h"
#include "backend/gpu/store_groups.h"
#include "backend/gpu/walk.h"
#include "nest/rewrites/nested_reductions.h"
#include "nest/shapes/matvec.h"
#include "nest/stages.h"
#include "nest/traffic.h"

namespace fusile {
namespace {

// The passes over a few rows are mostly waits, which are the roughest part of the estimate.
constexpr double kLaunchesInDoubt = 3;

/// The one rewrite of lowering that changes how rows are dealt out. Nothing if it does not apply.
std::optional<Nest> with_merged_reductions(const Nest& planned, const Setting& setting) {
  const int reductions = planned.count(TermKind::Reduce);
  if (reductions < 2 || planned.count(TermKind::Contract) > 0) return std::nullopt;
  Nest merged = merge_nested_reductions(planned);
  if (merged.count(TermKind::Reduce) == reductions) return std::nullopt;
  form_stages(merged, setting);
  return merged;
}

/// An operation for each point of each term, and two for a product's.
double flops_of(const SizedNest& sized) {
  double flops = 0;
  for (const Term& term : sized.nest().terms) {
    if (term.kind == TermKind::Apply || term.kind == TermKind::Reduce) flops += sized.points(term.free | term.bound);
    if (term.kind == TermKind::Contract)
      flops += 2 * sized.points(term.free) * sized.setting().count(sized.nest().depth_per_batch(term));
  }
  return flops;
}

double memory_bytes_of(const SizedNest& sized, std::span<const Demand> parts, const std::map<int, double>& moved) {
  double bytes = 0;
  for (const Demand& part : parts) bytes += part.repeated_bytes;
  for (const auto& [id, used] : moved) {
    const TensorFacts& tensor = sized.tensor(id);
    if (stays_in_cache(tensor, sized.setting())) continue;
    double in_sectors = 0;
    for (const Demand& part : parts) in_sectors += part.sector_bytes.contains(id) ? part.sector_bytes.at(id) : 0;
    bytes += std::max(used, std::min(in_sectors, tensor.bytes(sized.setting())));
  }
  return bytes;
}

}  // namespace

std::variant<Estimate, Refusal> GpuCostModel::estimate(std::span<const Nest> nests, TensorTable tensors,
                                                       const Setting& setting) {
  Estimate total;
  std::vector<NestDemand> demands;
  std::map<int, double> moved;
  for (const Nest& planned : nests) {
    const std::optional<Nest> merged = with_merged_reductions(planned, setting);
    const Nest& nest = merged ? *merged : planned;
    const SizedNest sized(nest, tensors, setting);
    Demands parts = parts_of(sized, nests.size() == 1);
    if (const auto* refusal = std::get_if<Refusal>(&parts)) return *refusal;
    NestDemand& demand = demands.emplace_back(std::get<std::vector<Demand>>(std::move(parts)));
    moved = bytes_moved(std::span(&nest, 1), tensors, setting);
    demand.memory_bytes = memory_bytes_of(sized, demand.parts, moved);
    total.flops += flops_of(sized);
  }
  if (nests.size() > 1) moved = bytes_moved(nests, tensors, setting);
  for (const auto& [tensor, bytes] : moved) total.bytes += bytes;
  total.us = time_of_launch(demands, setting.target);
  total.serial_us = time_of_issuing(demands, setting.target) + (total.bytes / setting.target.memory_bytes_per_us);
  return total;
}

double GpuCostModel::price_of_relayed_rows(const Target& target) const { return kLaunchesInDoubt * target.launch_us; }

Demands GpuCostModel::parts_of(const SizedNest& sized, bool is_alone) {
  const Nest& nest = sized.nest();
  if (nest.count(TermKind::Segment) > 0) return std::vector{demand_of_segments(sized, *machine_)};
  if (nest.sorts || nest.scan || nest.ragged || is_chain(nest, sized.setting().target)) {
    return parts_as_scheduled(sized, is_alone);
  }
  if (nest.has_stage(StageKind::Transform)) {
    return std::vector{demand_of_rows(sized, *machine_, all_stores(nest).stores, is_alone)};
  }
  if (const auto plan =
          plan_sliding_windows({nest, Kernel(), sized.setting().target, sized.setting().sizes, *machine_})) {
    return std::vector{demand_of_windows(sized, *machine_, *plan)};
  }
  return parts_by_stores(sized, is_alone);
}

Demands GpuCostModel::parts_as_scheduled(const SizedNest& sized, bool is_alone) {
  const Nest& nest = sized.nest();
  Demands answer = schedules_.ask(nest, nest.stores, sized.tensors(), sized.setting());
  if (const auto* alone = std::get_if<std::vector<Demand>>(&answer);
      !is_alone && alone != nullptr && alone->front().owns_launch) {
    answer = schedules_.ask(nest, nest.stores, sized.tensors(), sized.setting(), false);
  }
  auto* const parts = std::get_if<std::vector<Demand>>(&answer);
  if (parts == nullptr || nest.ragged) return answer;
  if (nest.sorts || nest.scan) {
    parts->front() = demand_of_whole_rows(sized, *machine_, parts->front());
  } else {
    add_loads_of_scores(sized, *machine_, parts->front());
    add_further_stores(sized, parts->front());
  }
  return answer;
}

std::vector<Demand> GpuCostModel::parts_by_stores(const SizedNest& sized, bool is_alone) {
  const Nest& nest = sized.nest();
  const Setting& setting = sized.setting();
  const auto [tiled, reduced, mapped] = group_stores({nest, Kernel(), setting.target, setting.sizes, *machine_});
  std::vector<Demand> parts;
  for (const auto& [stage, stores] : tiled) {
    if (is_matvec(nest, setting.target)) {
      parts.push_back(demand_of_matvec(sized, *machine_, *stage, stores));
    } else {
      std::ranges::move(demands_of_gemm(sized, *machine_, schedules_, *stage, stores), std::back_inserter(parts));
    }
  }
  if (!reduced.empty()) parts.push_back(demand_of_rows(sized, *machine_, reduced, is_alone && tiled.empty()));
  for (const auto& [axes, stores] : mapped) parts.push_back(demand_of_map(sized, *machine_, stores));
  return parts;
}

}  // namespace fusile
