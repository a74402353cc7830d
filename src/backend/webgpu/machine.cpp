#include "backend/webgpu/machine.h"

#include <algorithm>
#include <set>

#include "backend/webgpu/butterflies.h"
#include "backend/webgpu/schedule.h"
#include "nest/shapes/matvec.h"
#include "nest/shapes/narrow_chain.h"

namespace fusile::webgpu {

const Dialect& WebGpuMachine::dialect() const { return webgpu::dialect(); }

/// A workgroup has one size, since its further threads could not end ahead of a barrier. Unrolling repeats the source,
/// and the time to compile it.
MachineLimits WebGpuMachine::limits() const {
  return {.subgroup = abilities_.subgroup,
          .fewest_lanes = kQuad,
          .most_lanes = kQuad,
          .vector_bytes = kQuad * sizeof(i64),
          .unrolled_turns = 2,
          .has_float64 = abilities_.has_float64};
}

// Rows.

const Butterflies& WebGpuMachine::butterflies() const { return webgpu::butterflies(); }

// Products.

/// Products that share no store get workgroups of their own, as those for Q, K and V do.
std::vector<Schedule> WebGpuMachine::products(const Task& task, const Stage& stage,
                                              const std::vector<int>& stores) const {
  std::vector<std::pair<std::set<TermId>, std::vector<int>>> groups;
  for (const int store : stores) {
    const std::vector<bool> needed = terms_of(task.nest, {.stores = {store}});
    std::set<TermId> products;
    std::vector<int> together{store};
    std::ranges::copy_if(stage.results, std::inserter(products, products.end()), [&](TermId id) { return needed[id]; });
    std::erase_if(groups, [&](const auto& group) {
      if (std::ranges::find_first_of(group.first, products) == group.first.end()) return false;
      products.insert(group.first.begin(), group.first.end());
      together.insert(together.begin(), group.second.begin(), group.second.end());
      return true;
    });
    groups.emplace_back(std::move(products), std::move(together));
  }
  std::vector<Schedule> schedules;
  for (const auto& group : groups) {
    schedules.push_back(deferred(PartKind::Contract, [=, &stage] {
      const auto& [products, together] = group;
      return is_matvec(task.nest, task.target)
                 ? schedule_matvec(task, stage, together)
                 : schedule_contract(task, std::vector(products.begin(), products.end()), together);
    }));
  }
  return schedules;
}

std::optional<Schedule> WebGpuMachine::segments(const Task& task) const {
  if (!has_tiles_of_segments(task.nest)) return std::nullopt;
  return deferred(PartKind::Segment, [=] { return schedule_segments(task); });
}

// Chains.

std::optional<Schedule> WebGpuMachine::chain(const Task& task) const {
  if (const std::optional<SoftmaxChain> attention = find_softmax_chain(task.nest)) {
    return deferred(PartKind::Chain, [=] { return schedule_attention(task, *attention); });
  }
  if (const std::optional<StreamedChain> chain = find_streamed_chain(task.nest, task.target)) {
    return deferred(PartKind::Chain, [=] { return schedule_streamed_chain(task, *chain); });
  }
  if (!is_narrow_chain(task.nest, task.target)) return std::nullopt;
  return deferred(PartKind::Chain, [=] { return schedule_narrow_chain(task); });
}

}  // namespace fusile::webgpu
