#include "autodiff/attention_gradient.h"

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>

#include "autodiff/on_chip.h"
#include "autodiff/score_tile.h"
#include "autodiff/stable_forms.h"
#include "autodiff/transposes.h"
#include "autodiff/values.h"
#include "ops/ops.h"

namespace fusile::autodiff {
namespace {

/// Values, each with a cotangent.
using Cotangents = std::vector<std::pair<Value, Value>>;

Values pull_back_pairs(const Cotangents& seeds, const Values& inputs) {
  Values outputs;
  Values cotangents;
  for (const auto& [output, cotangent] : seeds) {
    outputs.push_back(output);
    cotangents.push_back(cotangent);
  }
  return pull_back(outputs, inputs, cotangents);
}

/// The values of a row that a tile reads, as a function of its sums and of what varies outside it. The sums keep the
/// values of the forward pass, and a query that sees no key gets finite ones.
class RowValues {
 public:
  RowValues(const ScoreTile& tile, const Activity& activity)
      : tile_(tile), graph_(*tile.pv.graph), activity_(activity) {}

  Value copy_of(NodeId id) {
    if (!copies_.contains(id)) copies_[id] = copy({&graph_, id});
    return copies_.at(id);
  }
  [[nodiscard]] bool varies(NodeId id) const { return varying_.contains(id); }
  /// By the node that each stands for.
  [[nodiscard]] const std::map<NodeId, Value>& variables() const { return variables_; }

  /// `x` has an element for each row.
  [[nodiscard]] Value zero_if_blind(Value x) const {
    for (const NodeId shift : tile_.shift_of_sum | std::views::values) x = where(is_blind(shift, x), 0, x);
    return x;
  }

 private:
  [[nodiscard]] Value is_blind(NodeId shift, Value like) const {
    return reshape(equal(Value{&graph_, shift}, -std::numeric_limits<double>::infinity()), like.shape());
  }

  Value copy(Value x) {
    if (tile_.shifts.contains(x.id)) {
      const auto is_this = [&](const auto& entry) { return entry.second == x.id; };
      return std::ranges::any_of(tile_.shift_of_sum, is_this) ? where(is_blind(x.id, x), 0, x) : x;
    }
    if (tile_.rows.contains(x.id)) {
      Values operands = operands_of(x);
      for (Value& operand : operands) {
        const NodeId original = operand.id;
        operand = copy_of(original);
        if (varies(original) && activity_.is_active(x.id)) varying_.insert(x.id);
      }
      return with_operands(graph_[x.id], operands);
    }
    const auto shift = tile_.shift_of_sum.find(x.id);
    const Value finite = shift != tile_.shift_of_sum.end() ? where(is_blind(shift->second, x), 1, x) : x;
    if (!activity_.is_active(x.id)) return finite;
    varying_.insert(x.id);
    return variables_[x.id] = alias(finite);
  }

  const ScoreTile& tile_;
  Graph& graph_;
  const Activity& activity_;
  std::map<NodeId, Value> copies_;
  std::map<NodeId, Value> variables_;
  std::set<NodeId> varying_;
};

class Backward {
 public:
  Backward(const ScoreTile& tile, Value cotangent, const Activity& activity)
      : tile_(tile),
        graph_(*cotangent.graph),
        activity_(activity),
        pv_axes_(graph_[tile.pv.id].get<DotAxes>()),
        weights_(operands_of(tile.pv)[0]),
        values_(operands_of(tile.pv)[1]),
        cotangent_(cotangent),
        rows_(tile, activity) {}

  Cotangents run(const CotangentTaker& take_cotangent) && {
    std::ranges::for_each(tile_.computed, std::bind_front(&Backward::prepare_row_operands, this));
    pull_back_rows(take_cotangent);
    pull_back_factors(/*by_keys=*/false);
    pull_back_factors(/*by_keys=*/true);
    pull_back_given();
    return std::move(results_);
  }

 private:
  /// A value of the row, with an element for each, that a node reads along the keys.
  struct RowOperand {
    Value value;
    bool needs_pass = false;
  };

  /// Such a division becomes a product with the reciprocal.
  [[nodiscard]] bool divides_by_statistic(NodeId id) const {
    const Node& node = graph_[id];
    return node.op == Op::Div && tile_.spread.contains(node.operands[1]) &&
           tile_.is_statistic(graph_[node.operands[1]].operands.front());
  }

  void prepare_row_operands(NodeId user) {
    const std::vector<NodeId> operands = graph_[user].operands;
    Shape rows = graph_[user].type.shape;
    rows.back() = 1;
    for (std::size_t position = 0; position < operands.size(); ++position) {
      if (!tile_.spread.contains(operands[position])) continue;
      const NodeId source = graph_[operands[position]].operands.front();
      const Value copy = rows_.copy_of(source);
      if (position == 1 && divides_by_statistic(user)) {
        const Value reciprocal = 1 / widen(copy);
        const bool normalizes = tile_.normalizations.contains(user);
        row_operands_[user] = {broadcast_to(reciprocal, rows), rows_.varies(source) && !normalizes};
        if (normalizes) of_rows_.emplace_back(copy, cast(-weighted_sum(reciprocal) * reciprocal, copy.dtype()));
      } else if (copy.id != source) {
        row_operands_[operands[position]] = {broadcast_to(copy, rows), rows_.varies(source)};
      }
    }
  }

  /// Σ W ⊙ dW.
  [[nodiscard]] Value weighted_sum(Value like) const {
    const Value terms = cast(cotangent_, like.dtype()) * cast(tile_.pv, like.dtype());
    return rows_.zero_if_blind(reshape(sum(terms, ops::axis_range(weights_.rank() - 1, terms.rank())), like.shape()));
  }

  /// A sum's cotangent is complete once those of all later ones have passed through the scores.
  void pull_back_rows(const CotangentTaker& take_cotangent) {
    // A sum by itself does depend on its shift.
    const bool has_free_sums = std::ranges::none_of(tile_.shifts, [&](NodeId id) { return activity_.is_active(id); });
    add_row_cotangents(weights_.id);
    for (const auto& [id, variable] : rows_.variables() | std::views::reverse) {
      if (!tile_.sums.contains(id)) continue;
      const std::optional<Value> from_outside = has_free_sums ? take_cotangent({&graph_, id}) : std::nullopt;
      const Value own = pull_back_pairs(of_rows_, {variable}).front();
      of_sums_[id] = from_outside ? own + *from_outside : own;
      add_row_cotangents(id);
    }
    for (const auto& [id, variable] : rows_.variables()) {
      if (!tile_.sums.contains(id)) results_.emplace_back(at(id), pull_back_pairs(of_rows_, {variable}).front());
    }
  }

  /// What the row's values get from the weights, or from one sum.
  void add_row_cotangents(NodeId source) {
    std::vector<NodeId> varied;
    for (const auto& [id, operand] : row_operands_) {
      if (operand.needs_pass) varied.push_back(id);
    }
    if (varied.empty()) return;
    const OnChip along_queries(graph_);
    recompute(/*by_keys=*/false);
    Values stand_ins;
    for (const NodeId id : varied) stand_ins.push_back(stand_ins_.at(id));
    const Values cotangents = pull_back_pairs({seed_of(source, /*by_keys=*/false)}, stand_ins);
    for (std::size_t i = 0; i < varied.size(); ++i) {
      if (ops::uniform_number(cotangents[i]) != 0)
        of_rows_.emplace_back(row_operands_.at(varied[i]).value, cotangents[i]);
    }
  }

  /// The left operands of the scores along the queries, or their right operands and V along the keys.
  void pull_back_factors(bool by_keys) {
    const std::size_t side = by_keys ? 1 : 0;
    std::vector<NodeId> products;
    std::ranges::copy_if(tile_.products, std::back_inserter(products),
                         [&](NodeId id) { return activity_.is_active(graph_[id].operands[side]); });
    const OnChip on_chip(graph_);
    recompute(by_keys);
    const Values of_scores = cotangents_of(products, by_keys);
    for (std::size_t i = 0; i < products.size(); ++i) {
      const Values factors = operands_of(at(products[i]));
      const DotAxes axes = graph_[products[i]].get<DotAxes>();
      results_.emplace_back(factors[side], transpose_dot(axes, factors, side, of_scores[i], true));
    }
    if (by_keys && activity_.is_active(values_.id)) {
      results_.emplace_back(values_, transpose_dot(pv_axes_, {copy_of(weights_.id), values_}, 1, cotangent_, false));
    }
  }

  /// Such as a learned bias. Its cotangent is as large as the scores.
  void pull_back_given() {
    std::vector<NodeId> given;
    std::ranges::copy_if(tile_.given, std::back_inserter(given), [&](NodeId id) { return activity_.is_active(id); });
    if (given.empty()) return;
    const OnChip on_chip(graph_);
    recompute(/*by_keys=*/false);
    const Values cotangents = cotangents_of(given, /*by_keys=*/false);
    for (std::size_t i = 0; i < given.size(); ++i) results_.emplace_back(at(given[i]), cotangents[i]);
  }

  [[nodiscard]] Value at(NodeId id) const { return {&graph_, id}; }
  [[nodiscard]] Value copy_of(NodeId id) const { return copies_.contains(id) ? copies_.at(id) : at(id); }

  void recompute(bool by_keys) {
    copies_.clear();
    for (const NodeId id : tile_.products) {
      const Values in = operands_of(at(id));
      const DotAxes axes = graph_[id].get<DotAxes>();
      copies_[id] = alias(by_keys ? swapped_dot(axes, in[0], in[1]) : dot_general(in[0], in[1], axes));
    }
    for (const NodeId id : tile_.given) {
      if (activity_.is_active(id)) copies_[id] = alias(at(id));
    }
    for (const auto& [id, operand] : row_operands_) {
      stand_ins_[id] = alias(operand.value);
      if (tile_.spread.contains(id)) copies_[id] = broadcast_to(stand_ins_[id], at(id).shape());
    }
    for (const NodeId id : tile_.computed) {
      Values operands = operands_of(at(id));
      for (Value& operand : operands) operand = copy_of(operand.id);
      copies_[id] = divides_by_statistic(id) ? cast(widen(operands[0]) * stand_ins_.at(id), operands[0].dtype())
                                             : with_operands(graph_[id], operands);
    }
  }

  /// Where the cotangent of the weights, or that of a sum, enters the scores.
  [[nodiscard]] std::pair<Value, Value> seed_of(NodeId source, bool by_keys) const {
    if (source == weights_.id) {
      return {copy_of(source), transpose_dot(pv_axes_, {weights_, values_}, 0, cotangent_, !by_keys)};
    }
    const Value terms = copy_of(graph_[source].operands.front());
    return {terms, broadcast_to(of_sums_.at(source), terms.shape())};
  }

  [[nodiscard]] Values cotangents_of(const std::vector<NodeId>& nodes, bool by_keys) const {
    Cotangents seeds{seed_of(weights_.id, by_keys)};
    for (const NodeId sum : of_sums_ | std::views::keys) seeds.push_back(seed_of(sum, by_keys));
    Values copies;
    for (const NodeId id : nodes) copies.push_back(copy_of(id));
    return pull_back_pairs(seeds, copies);
  }

  const ScoreTile& tile_;
  Graph& graph_;
  const Activity& activity_;
  DotAxes pv_axes_;
  Value weights_;
  Value values_;
  Value cotangent_;
  RowValues rows_;
  /// By the broadcast, or by the division that takes it as a reciprocal.
  std::map<NodeId, RowOperand> row_operands_;
  Cotangents of_rows_;
  std::map<NodeId, Value> of_sums_;
  /// Of the tile's nodes and of its row operands, in the pass at hand.
  std::map<NodeId, Value> copies_;
  std::map<NodeId, Value> stand_ins_;
  Cotangents results_;
};

/// The operands that `x` may be a multiple of, by a factor that does not vary.
Values scaled_operands(Value x, const Activity& activity) {
  const Values in = operands_of(x);
  const auto is_fixed = [&](std::size_t i) { return !activity.is_active(in[i].id); };
  const auto is_zero = [&](std::size_t i) { return is_fixed(i) && ops::uniform_number(in[i]) == 0; };
  switch ((*x.graph)[x.id].op) {
    case Op::Cast: return is_float(in[0].dtype()) ? in : Values();
    case Op::Reshape: return in[0].rank() > 0 && in[0].size(-1) == x.size(-1) ? in : Values();
    case Op::Div: return is_fixed(1) ? Values{in[0]} : Values();
    case Op::Mul:
      return is_fixed(0) && is_fixed(1) ? in : is_fixed(0) || is_fixed(1) ? Values{in[is_fixed(0) ? 1 : 0]} : Values();
    case Op::Select: return is_zero(1) || is_zero(2) ? Values{in[is_zero(1) ? 2 : 1]} : Values();
    default: return {};
  }
}

std::optional<Softmax> find_softmax_behind(Value weights, const Activity& activity) {
  constexpr std::size_t kMostSteps = 16;
  Values pending{weights};
  for (std::size_t next = 0; next < std::min(pending.size(), kMostSteps); ++next) {
    const Value x = pending[next];
    if (activity.is_input(x.id)) continue;
    if (auto softmax = find_softmax(x, activity)) {
      return softmax->axes == ops::Axes{x.rank() - 1} ? softmax : std::nullopt;
    }
    std::ranges::copy(scaled_operands(x, activity), std::back_inserter(pending));
  }
  return std::nullopt;
}

/// As for any product, but for the rows of queries that see no key, whose NaNs would reach every value's gradient.
std::optional<Cotangents> pull_back_stored(Value pv, Value cotangent, const Activity& activity) {
  const Value weights = operands_of(pv)[0];
  const Value values = operands_of(pv)[1];
  const std::optional<Softmax> softmax = weights.rank() > 0 ? find_softmax_behind(weights, activity) : std::nullopt;
  if (!softmax) return std::nullopt;
  Shape rows = weights.shape();
  rows.back() = 1;
  const Value finite = where(reshape(softmax->is_fully_masked(), rows), 0, weights);
  const Value guarded = with_operands((*pv.graph)[pv.id], {finite, values});
  Cotangents results;
  if (activity.is_active(weights.id)) results.emplace_back(weights, *transpose_linear(guarded, 0, cotangent));
  if (activity.is_active(values.id)) results.emplace_back(values, *transpose_linear(guarded, 1, cotangent));
  return results;
}

}  // namespace

std::optional<Cotangents> pull_back_attention(Value pv, Value cotangent, const Activity& activity,
                                              const CotangentTaker& take_cotangent) {
  if ((*pv.graph)[pv.id].op != Op::Dot) return std::nullopt;
  const std::optional<ScoreTile> tile = find_score_tile(pv, activity);
  return tile ? Backward(*tile, cotangent, activity).run(take_cotangent) : pull_back_stored(pv, cotangent, activity);
}

}  // namespace fusile::autodiff
