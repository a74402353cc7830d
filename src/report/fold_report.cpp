#include "report/fold_report.h"

#include <algorithm>

#include "report/plan_report.h"
#include "support/text.h"

namespace fusile {
namespace {

double us_per_step(const Kernel& kernel, const Backend& backend, std::span<const i64> sizes) {
  Kernel fitted = kernel;
  fitted.typical_sizes.assign(sizes.begin(), sizes.end());
  // At these sizes the back end might have refused what it took at the typical ones.
  const std::optional<double> us = backend.us_per_step(fitted);
  return us ? *us : backend.us_per_step(kernel).value();
}

/// The kernels of a step, so many times over in one launch.
KernelReport repeated(const std::vector<KernelReport>& step, i64 steps, double us) {
  KernelReport whole{.kind = "fold", .estimated_us = us};
  const auto times = static_cast<double>(steps);
  double unfused_us = 0;
  for (const KernelReport& kernel : step) {
    for (std::size_t i = 0; i < kernel.nodes.size(); ++i) {
      if (std::ranges::count(whole.nodes, kernel.nodes[i]) != 0) continue;
      whole.nodes.push_back(kernel.nodes[i]);
      whole.operators.push_back(kernel.operators[i]);
    }
    whole.bytes += kernel.bytes * steps;
    whole.flops += kernel.flops * steps;
    unfused_us += kernel.estimated_us * kernel.estimated_speedup * times;
  }
  whole.estimated_speedup = unfused_us / whole.estimated_us;
  whole.description = fmt::format("{} steps of {}", steps,
                                  join(step, ", then ", [](const KernelReport& kernel) { return kernel.description; }));
  return whole;
}

}  // namespace

void add_fold(Report& report, const PlannedFold& fold, std::span<const Launch> launches, const Graph& graph,
              const Backend& backend, std::span<const i64> sizes) {
  const Node& node = graph[fold.node];
  const std::string name = display_name(node);
  const std::string type = node.origin ? node.origin->op_type : name;
  const double launch_us = backend.target().launch_us;
  const auto add_copy = [&](const char* description) {
    report.kernels.push_back(
        {.kind = "map", .description = description, .nodes = {name}, .estimated_us = launch_us, .operators = {type}});
  };
  const auto report_of_body = [&](const PlannedBody& body) {
    return report_of(body.plan, {}, body.list.at_run, *body.graph, backend, sizes);
  };
  const std::size_t end = report.kernels.size() + fold.launches;
  if (fold.packs) add_copy("packing of weights");

  Report step = report_of_body(fold.step);
  if (fold.is_one_launch) {
    const i64 steps = evaluate(node.get<FoldSteps>().count, sizes);
    const double us = us_per_step(launches[end - 1].kernel, backend, sizes) * static_cast<double>(steps);
    report.kernels.push_back(repeated(step.kernels, steps, launch_us + us));
    report.unfused_launches += step.unfused_launches * steps;
    report.unfused_bytes += step.unfused_bytes * steps;
    return;
  }
  for (KernelReport& kernel : step.kernels) kernel.scope = {fmt::format("{} \"{}\"", type, name)};
  append_report(report, report_of_body(fold.start));
  append_report(report, std::move(step));
  if (report.kernels.size() < end) add_copy("copy");
  const auto [reason, hint] = explanation_of(Refusal::Folds);
  report.missed.push_back({.nodes = {name}, .reason = std::string(reason), .hint = std::string(hint)});
}

}  // namespace fusile
