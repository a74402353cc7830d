// The forward mode.
#include <algorithm>
#include <unordered_map>

#include "autodiff/derived_origins.h"
#include "autodiff/stable_forms.h"
#include "autodiff/values.h"

namespace fusile::autodiff {

Values push_forward(const Values& outputs, const Values& inputs, const Values& tangents) {
  check_seeds(inputs, tangents, "tangent");
  if (outputs.empty()) return {};
  Graph& graph = *outputs.front().graph;
  const Activity activity(outputs, inputs);
  std::unordered_map<NodeId, Value> known;
  for (std::size_t i = 0; i < inputs.size(); ++i) known.emplace(inputs[i].id, tangents[i]);
  const auto tangent_of = [&](Value x) { return known.contains(x.id) ? std::optional(known.at(x.id)) : std::nullopt; };

  DerivedOrigins origins(graph, Mode::Forward);
  for (const NodeId id : activity.nodes()) {
    origins.follow(id);
    const Value y{&graph, id};
    const Linearization rule = find_stable_form(y, activity).value_or(linearize(y));
    Tangents of_sources(rule.sources.size());
    std::ranges::transform(rule.sources, of_sources.begin(), tangent_of);
    if (std::ranges::any_of(of_sources, &std::optional<Value>::has_value)) known.emplace(id, rule.tangent(of_sources));
  }
  Values results;
  for (const Value output : outputs) results.push_back(tangent_of(output).value_or(zeros_like(output)));
  return results;
}

}  // namespace fusile::autodiff
