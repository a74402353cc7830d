// Model::explain: the report of one program, or of each section's.
#include <algorithm>
#include <map>

#include "api/model_state.h"
#include "fusion/report.h"

namespace fusile {
namespace {

Report report_for(const Compiled& compiled, const Backend& backend, std::span<const i64> sizes, bool with_source) {
  Report report = report_of(compiled.plan, compiled.graph, backend.target(), sizes);
  for (std::size_t i = 0; with_source && i < report.kernels.size(); ++i) {
    report.kernels[i].source = backend.source(compiled.program.launches()[i].kernel);
  }
  for (std::size_t i = 0; i < compiled.tuning.trials.size(); ++i) {
    report.kernels[i].trials = compiled.tuning.trials[i];
    report.kernels[i].library = compiled.tuning.libraries[i];
  }
  return report;
}

template <typename T>
void append(std::vector<T>& list, std::vector<T> more) {
  list.insert(list.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

Report report_for(std::span<const sections::Station> tour, const Backend& backend, bool with_source) {
  Report whole;
  for (const auto& [variant, sizes, scope, next] : tour) {
    if (variant->compiled) {
      Report part = report_for(*variant->compiled, backend, sizes, with_source);
      for (KernelReport& kernel : part.kernels) kernel.scope = scope;
      append(whole.kernels, std::move(part.kernels));
      append(whole.missed, std::move(part.missed));
      append(whole.notes, std::move(part.notes));
      whole.unfused_launches += part.unfused_launches;
      whole.unfused_bytes += part.unfused_bytes;
    }
    if (next == nullptr || !next->origin) continue;
    const auto [reason, hint] = flow::explanation_of(variant->obstacle);
    whole.missed.push_back({.nodes = {next->origin->name}, .reason = std::string(reason), .hint = std::string(hint)});
  }
  return whole;
}

}  // namespace

Report Model::explain(const NamedArrays& inputs, bool with_source) const {
  const Backend& backend = impl_->backend();
  const std::vector<Array> arrays = impl_->signature().arrange(inputs);
  const Binding binding = impl_->bind(shapes_of(arrays));
  if (binding.variant.has_sections()) return report_for(impl_->sectioned().tour(arrays), backend, with_source);
  return report_for(impl_->compiled(binding), backend, binding.sizes, with_source);
}

}  // namespace fusile
