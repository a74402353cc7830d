// The reverse mode. A node that is linear in an operand is transposed. Any other is linearized first, into nodes that
// are.
#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "autodiff/attention_gradient.h"
#include "autodiff/derived_origins.h"
#include "autodiff/stable_forms.h"
#include "autodiff/transposes.h"
#include "autodiff/values.h"
#include "autodiff/window_derivatives.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace fusile::autodiff {
namespace {

/// The cotangents of a split are its parts, each padded with zeros. Their sum is a concatenation, and adds nothing.
std::optional<Value> as_concatenation(Values terms) {
  const Graph& graph = *terms.front().graph;
  const auto is_part = [&](Value term) {
    if (graph[term.id].op != Op::Pad || ops::uniform_number(operands_of(term)[1]) != 0) return false;
    return std::ranges::all_of(graph[term.id].get<Strided>().steps, [](i64 step) { return step == 1; });
  };
  if (terms.size() < 2 || !std::ranges::all_of(terms, is_part)) return std::nullopt;
  const Shape whole = terms.front().shape();
  const Shape first = operands_of(terms.front())[0].shape();
  const auto axis = std::ranges::mismatch(whole, first).in1 - whole.begin();
  if (axis == std::ssize(whole)) return std::nullopt;

  Values parts;
  Shape starts(whole.size(), 0);
  while (!terms.empty()) {
    const auto next =
        std::ranges::find(terms, starts, [&](Value term) { return graph[term.id].get<Strided>().starts; });
    if (next == terms.end()) return std::nullopt;
    Shape shape = parts.emplace_back(operands_of(*next)[0]).shape();
    starts[axis] = starts[axis] + std::exchange(shape[axis], whole[axis]);
    if (shape != whole) return std::nullopt;
    terms.erase(next);
  }
  return starts[axis] == whole[axis] ? std::optional(concat(parts, axis)) : std::nullopt;
}

class Sweep {
 public:
  Sweep(const Values& outputs, const Values& inputs) : activity_(outputs, inputs) {}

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
    if (terms == terms_.end()) return zeros_like(x);
    const std::optional<Value> joined = as_concatenation(terms->second);
    return joined ? *joined : ops::combine(Op::Add, terms->second);
  }

 private:
  void step(Value y, Value cotangent) {
    if (const auto factors = pull_back_attention(y, cotangent, activity_)) {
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
  Sweep sweep(outputs, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) sweep.add(outputs[i], cotangents[i]);
  sweep.run(*inputs.front().graph);
  Values results;
  for (const Value input : inputs) results.push_back(sweep.cotangent_of(input));
  return results;
}

}  // namespace fusile::autodiff
