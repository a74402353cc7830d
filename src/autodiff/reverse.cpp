// The reverse mode. A node that is linear in an operand is transposed. Any other is linearized first, into nodes that
// are.
#include <ranges>
#include <unordered_map>

#include "autodiff/attention_gradient.h"
#include "autodiff/cotangent_sum.h"
#include "autodiff/derived_origins.h"
#include "autodiff/stable_forms.h"
#include "autodiff/transposes.h"
#include "autodiff/values.h"
#include "autodiff/window_derivatives.h"
#include "ops/concatenated_rows.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace fusile::autodiff {
namespace {

class Sweep {
 public:
  explicit Sweep(Activity activity) : activity_(std::move(activity)) {}

  void add(Value x, Value cotangent) {
    if (activity_.is_active(x.id)) terms_[x.id].push_back(cotangent);
  }

  void run(Graph& graph) {
    DerivedOrigins origins(graph, Mode::Reverse);
    for (const NodeId id : activity_.nodes() | std::views::reverse) {
      if (!terms_.contains(id)) continue;
      origins.follow(id);
      const Value y{&graph, id};
      step(y, cotangent_of(y));
      terms_.erase(id);
    }
  }

  Value cotangent_of(Value x) const {
    const auto terms = terms_.find(x.id);
    return terms == terms_.end() ? zeros_like(x) : sum_cotangents(terms->second);
  }

 private:
  std::optional<Value> take(Value x) {
    const auto terms = terms_.extract(x.id);
    return terms ? std::optional(sum_cotangents(terms.mapped())) : std::nullopt;
  }

  void step(Value y, Value cotangent) {
    if (const auto factors = pull_back_attention(y, cotangent, activity_, std::bind_front(&Sweep::take, this))) {
      for (const auto& [x, of_x] : *factors) add(x, of_x);
      return;
    }
    if (const auto of_operand = pull_back_windows(y, cotangent)) {
      add(operands_of(y).front(), *of_operand);
      return;
    }
    const std::optional<Linearization> form = find_stable_form(y, activity_);
    const Linearization rule = form.value_or(linearize(y));
    Tangents tangents(rule.sources.size());
    Values varied;
    Values stand_ins;
    for (std::size_t i = 0; i < rule.sources.size(); ++i) {
      const Value x = rule.sources[i];
      if (!activity_.is_active(x.id)) continue;
      if (const auto transposed = form ? std::nullopt : transpose_linear(y, i, cotangent)) {
        add(x, *transposed);
      } else {
        varied.push_back(x);
        tangents[i] = stand_ins.emplace_back(alias(x));
      }
    }
    if (varied.empty()) return;
    const Values cotangents = pull_back({rule.tangent(tangents)}, stand_ins, {cotangent});
    for (std::size_t i = 0; i < varied.size(); ++i) add(varied[i], cotangents[i]);
  }

  Activity activity_;
  std::unordered_map<NodeId, Values> terms_;
};

}  // namespace

Values pull_back(const Values& outputs, const Values& inputs, const Values& cotangents) {
  check_seeds(outputs, cotangents, "cotangent");
  if (inputs.empty()) return {};
  Activity activity(outputs, inputs);
  // The passes do the same to the forward pass, whose statistics the backward pass then finds.
  const std::optional<Values> in_parts = ops::with_concatenations_in_parts(outputs, activity.nodes());
  Sweep sweep(in_parts ? Activity(*in_parts, inputs) : std::move(activity));
  for (std::size_t i = 0; i < outputs.size(); ++i) sweep.add((in_parts ? *in_parts : outputs)[i], cotangents[i]);
  sweep.run(*inputs.front().graph);
  Values results;
  for (const Value input : inputs) results.push_back(sweep.cotangent_of(input));
  return results;
}

}  // namespace fusile::autodiff
