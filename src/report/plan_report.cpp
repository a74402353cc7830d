#include "report/plan_report.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fusion/group_cache.h"
#include "fusion/node_names.h"
#include "nest/traffic.h"
#include "report/description.h"
#include "report/fold_report.h"
#include "report/graph_report.h"

namespace fusile {
namespace {

/// Arithmetic and transfers overlap fully, and neither the launch nor other instructions count.
double floor_us(const Group& group, double bytes, const PlanningContext& context) {
  const Setting& setting = context.setting;
  const Target& target = setting.target;
  double products_us = 0;
  for (const Nest& nest : group.nests) {
    for (const Term& term : nest.terms) {
      if (term.kind != TermKind::Contract) continue;
      const double flops = 2 * setting.count(nest.extent(term.free)) * setting.count(nest.extent(term.bound));
      products_us += flops / (flops_per_us_of(term, target) * target.workers);
    }
  }
  double uncached_bytes = bytes;
  for (const std::vector<NodeId>* tensors : {&group.inputs, &group.outputs}) {
    for (const NodeId id : *tensors) {
      const Type& type = context.graph[id].type;
      const double whole = setting.count(product(type.shape)) * bits_of(type.dtype) / 8;
      const bool is_cached =
          !context.placements[id].constant && whole <= static_cast<double>(target.cached_tensor_bytes);
      if (is_cached) uncached_bytes -= whole;
    }
  }
  return std::max({products_us, uncached_bytes / target.memory_bytes_per_us, bytes / target.cache_bytes_per_us});
}

}  // namespace

void append_report(Report& whole, Report part) {
  const auto first = static_cast<int>(whole.kernels.size());
  for (KernelReport& kernel : part.kernels) {
    for (std::vector<TensorReport>* tensors : {&kernel.reads, &kernel.writes}) {
      for (TensorReport& tensor : *tensors) {
        if (tensor.writer) *tensor.writer += first;
      }
    }
  }
  for (MissedFusion& miss : part.missed) {
    for (int& kernel : miss.kernels) kernel += first;
  }
  std::ranges::move(part.kernels, std::back_inserter(whole.kernels));
  std::ranges::move(part.missed, std::back_inserter(whole.missed));
  std::ranges::move(part.notes, std::back_inserter(whole.notes));
  whole.unfused_launches += part.unfused_launches;
  whole.unfused_bytes += part.unfused_bytes;
}

Report report_of(const Plan& plan, std::span<const PlannedFold> folds, std::span<const Launch> launches,
                 const Graph& graph, const Backend& backend, std::span<const i64> sizes) {
  const std::unique_ptr<Scheduler> scheduler = backend.make_scheduler();
  const PlanningContext context{graph, plan.placements, plan.tensors, {backend.target(), sizes}, *scheduler};
  Report report;
  GroupCache cache(context);
  std::vector<double> alone_us(graph.size());
  for (NodeId node = 0; node < graph.size(); ++node) {
    if (!needs_kernel(graph[node], plan.placements[node]) || plan.placements[node].constant) continue;
    const Group alone = cache.alone(node);
    if (alone.nests.empty()) continue;
    alone_us[node] = alone.estimate.us;
    report.unfused_launches += 1;
    report.unfused_bytes += std::llround(alone.estimate.bytes);
  }

  std::vector<std::optional<int>> last_kernels;
  for (const Group& group : plan.at_run) {
    const auto fold = std::ranges::find(folds, group.outputs.front(), &PlannedFold::node);
    if (fold != folds.end()) add_fold(report, *fold, launches, graph, backend, sizes);
    const auto next = static_cast<int>(report.kernels.size());
    last_kernels.push_back(fold != folds.end() ? next - 1 : group.nests.empty() ? std::optional<int>() : next);
    if (group.nests.empty()) continue;
    const auto answer = scheduler->estimate(group.nests, plan.tensors, context.setting);
    // At these sizes the scheduler might have refused what it took at the typical ones.
    const Estimate fused = std::holds_alternative<Estimate>(answer) ? std::get<Estimate>(answer) : group.estimate;
    double unfused_us = 0;
    for (const NodeId node : group.nodes) unfused_us += std::exchange(alone_us[node], 0);  // A copy counts once.
    const Kernel& lowered = launches[report.kernels.size()].kernel;
    report.kernels.push_back({.kind = std::string(name_of(kind_of(group))),
                              .description = description_of(group, lowered, context),
                              .nodes = node_names(group, graph, plan.placements),
                              .bytes = std::llround(fused.bytes),
                              .flops = std::llround(fused.flops),
                              .estimated_us = fused.us,
                              .estimated_speedup = unfused_us / fused.us,
                              .floor_us = floor_us(group, fused.bytes, context)});
  }
  for (const Miss& miss : plan.misses) {
    const Explanation explanation = explanation_of(miss.refusal);
    report.missed.push_back({.nodes = {display_name(graph[miss.producer]), display_name(graph[miss.consumer])},
                             .reason = std::string(explanation.reason),
                             .hint = std::string(explanation.hint)});
  }
  add_graph(report, plan, last_kernels, graph, sizes);
  if (plan.ran_out_of_budget) {
    report.notes.emplace_back("the planner ran out of its work budget; the program is correct, but not fully fused");
  }
  return report;
}

}  // namespace fusile
