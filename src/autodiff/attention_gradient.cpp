#include "autodiff/attention_gradient.h"

#include <algorithm>
#include <map>
#include <set>

#include "autodiff/on_chip.h"
#include "autodiff/stable_forms.h"
#include "autodiff/transposes.h"
#include "autodiff/values.h"
#include "ops/ops.h"

namespace fusile::autodiff {
namespace {

// With wider heads, the products cost more to repeat than the scores do to store.
constexpr i64 kWidestHead = 256;

struct Attention {
  Value scores;
  Softmax softmax;
  Value probabilities;
  Value pv;
  /// The nodes from the scores to the second product's left operand, and the masks that have as many elements.
  std::set<NodeId> tile;
};

class Finder {
 public:
  Finder(Value pv, const Activity& activity) : graph_(*pv.graph), activity_(activity), found_{.pv = pv} {}

  /// Finds the product with the weights of a softmax. Its tile is empty unless that can be computed again.
  std::optional<Attention> find() {
    const Node& node = graph_[found_.pv.id];
    if (node.op != Op::Dot) return std::nullopt;
    const Value weights{&graph_, node.operands[0]};
    if (weights.rank() == 0 || !find_softmax_behind(weights)) return std::nullopt;
    const auto& axes = node.get<DotAxes>();
    const bool sums_rows = axes.left_contracted == std::vector{weights.rank() - 1} &&
                           std::ranges::equal(axes.left_batch, ops::axis_range(0, std::ssize(axes.left_batch)));
    const bool has_tile = sums_rows && is_narrow(found_.pv, ops::axis_range(weights.rank() - 1, found_.pv.rank())) &&
                          collect_tile(weights) && has_keys_for_columns(weights);
    if (!has_tile) found_.tile.clear();
    return found_;
  }

 private:
  static bool is_narrow(Value x, const auto& axes) {
    Expr width = 1;
    for (const auto axis : axes) width = width * x.size(axis);
    return width.bounds().min <= kWidestHead;
  }

  /// The operands that `x` may be a multiple of, by a factor that does not vary.
  [[nodiscard]] Values scaled_operands(Value x) const {
    const Values in = operands_of(x);
    const auto is_fixed = [&](std::size_t i) { return !activity_.is_active(in[i].id); };
    const auto is_zero = [&](std::size_t i) { return is_fixed(i) && ops::uniform_number(in[i]) == 0; };
    switch (graph_[x.id].op) {
      case Op::Cast: return is_float(in[0].dtype()) ? in : Values();
      case Op::Reshape: return in[0].rank() > 0 && in[0].size(-1) == x.size(-1) ? in : Values();
      case Op::Div: return is_fixed(1) ? Values{in[0]} : Values();
      case Op::Mul:
        return is_fixed(0) && is_fixed(1)   ? in
               : is_fixed(0) || is_fixed(1) ? Values{in[is_fixed(0) ? 1 : 0]}
                                            : Values();
      case Op::Select: return is_zero(1) || is_zero(2) ? Values{in[is_zero(1) ? 2 : 1]} : Values();
      default: return {};
    }
  }

  bool find_softmax_behind(Value weights) {
    constexpr std::size_t kMostSteps = 16;
    Values pending{weights};
    for (std::size_t next = 0; next < std::min(pending.size(), kMostSteps); ++next) {
      const Value x = pending[next];
      if (activity_.is_input(x.id)) continue;
      if (const auto softmax = find_softmax(x, activity_)) {
        found_.softmax = *softmax;
        found_.probabilities = x;
        return softmax->axes == ops::Axes{x.rank() - 1};
      }
      std::ranges::copy(scaled_operands(x), std::back_inserter(pending));
    }
    return false;
  }

  /// Succeeds if all that varies comes from one product.
  bool collect_tile(Value weights) {
    std::set<NodeId> products;
    for (std::vector pending{weights.id}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      const Node& node = graph_[id];
      const bool keeps_positions = class_of(node.op) == OpClass::Elementwise || node.op == Op::Reshape;
      if (activity_.is_input(id) || (!keeps_positions && node.op != Op::Dot && activity_.is_active(id))) return false;
      if (node.op == Op::Dot) products.insert(id);
      if (!keeps_positions || !found_.tile.insert(id).second) continue;
      if (id == found_.probabilities.id) {
        pending.push_back(found_.softmax.logits.id);
      } else {
        pending.insert(pending.end(), node.operands.begin(), node.operands.end());
      }
    }
    if (products.size() != 1) return false;
    found_.scores = {&graph_, *products.begin()};
    return true;
  }

  [[nodiscard]] bool has_keys_for_columns(Value weights) const {
    const Value keys = operands_of(found_.scores)[1];
    const auto& axes = graph_[found_.scores.id].get<DotAxes>();
    return keys.rank() == axes.right_batch.size() + axes.right_contracted.size() + 1 &&
           found_.scores.size(-1) == weights.size(-1) && is_narrow(keys, axes.right_contracted);
  }

  Graph& graph_;
  const Activity& activity_;
  Attention found_;
};

class Backward {
 public:
  Backward(Attention attention, Value cotangent)
      : attention_(std::move(attention)),
        graph_(*cotangent.graph),
        first_(graph_[attention_.scores.id].get<DotAxes>()),
        second_(graph_[attention_.pv.id].get<DotAxes>()),
        factors_(operands_of(attention_.scores)),
        weights_(operands_of(attention_.pv)[0]),
        values_(operands_of(attention_.pv)[1]),
        cotangent_(cotangent) {
    const auto& [logits, row_max, row_sum, axes] = attention_.softmax;
    const Value is_fully_masked = attention_.softmax.is_fully_masked();
    const Value terms = cast(cotangent, row_max.dtype()) * cast(attention_.pv, row_max.dtype());
    row_max_ = where(is_fully_masked, 0, row_max);
    scale_ = where(is_fully_masked, 0, 1 / where(is_fully_masked, 1, row_sum));
    correction_ = where(is_fully_masked, 0,
                        reshape(sum(terms, ops::axis_range(weights_.rank() - 1, terms.rank())), row_max.shape()));
  }

  std::vector<std::pair<Value, Value>> run(const Activity& activity) {
    std::vector<std::pair<Value, Value>> results;
    if (activity.is_active(factors_[0].id)) {
      const OnChip along_queries(graph_);
      recompute(/*by_keys=*/false);
      results.emplace_back(factors_[0], transpose_dot(first_, factors_, 0, of_scores(/*by_keys=*/false), true));
    }
    const OnChip along_keys(graph_);
    recompute(/*by_keys=*/true);
    if (activity.is_active(factors_[1].id)) {
      results.emplace_back(factors_[1], transpose_dot(first_, factors_, 1, of_scores(/*by_keys=*/true), true));
    }
    if (activity.is_active(values_.id)) {
      results.emplace_back(values_, transpose_dot(second_, {copy_of(weights_), values_}, 1, cotangent_, false));
    }
    return results;
  }

 private:
  [[nodiscard]] Value copy_of(Value x) const { return copies_.contains(x.id) ? copies_.at(x.id) : x; }

  void recompute(bool by_keys) {
    const auto multiply =
        by_keys ? swapped_dot : [](const DotAxes& axes, Value a, Value b) { return dot_general(a, b, axes); };
    copies_ = {{attention_.scores.id, alias(multiply(first_, factors_[0], factors_[1]))}};
    for (const NodeId id : attention_.tile) {
      if (id == attention_.probabilities.id) {
        copies_[id] = exp(copy_of(attention_.softmax.logits) - row_max_) * scale_;
        continue;
      }
      Values operands = operands_of({&graph_, id});
      for (Value& operand : operands) operand = copy_of(operand);
      copies_[id] = with_operands(graph_[id], operands);
    }
  }

  [[nodiscard]] Value of_scores(bool by_keys) const {
    const Value probabilities = copy_of(attention_.probabilities);
    const Value of_weights = transpose_dot(second_, {weights_, values_}, 0, cotangent_, !by_keys);
    const Value of_probabilities = pull_back({copy_of(weights_)}, {probabilities}, {of_weights}).front();
    const Value of_logits = probabilities * (of_probabilities - correction_);
    return pull_back({copy_of(attention_.softmax.logits)}, {copy_of(attention_.scores)}, {of_logits}).front();
  }

  Attention attention_;
  Graph& graph_;
  DotAxes first_;
  DotAxes second_;
  Values factors_;
  Value weights_;
  Value values_;
  Value cotangent_;
  /// For each row.
  Value row_max_;
  Value scale_;
  Value correction_;
  /// Of the tile's nodes, in the pass at hand.
  std::map<NodeId, Value> copies_;
};

/// As for any product, but for the rows of queries that see no key, whose NaNs would reach every value's gradient.
std::vector<std::pair<Value, Value>> pull_back_stored(const Attention& attention, Value cotangent,
                                                      const Activity& activity) {
  Values operands = operands_of(attention.pv);
  const Value weights = operands.front();
  const Value values = operands.back();
  Shape rows = weights.shape();
  rows.back() = 1;
  operands.front() = where(reshape(attention.softmax.is_fully_masked(), rows), 0, weights);
  const Value guarded = with_operands((*cotangent.graph)[attention.pv.id], operands);
  std::vector<std::pair<Value, Value>> results;
  if (activity.is_active(weights.id)) results.emplace_back(weights, *transpose_linear(guarded, 0, cotangent));
  if (activity.is_active(values.id)) results.emplace_back(values, *transpose_linear(guarded, 1, cotangent));
  return results;
}

}  // namespace

std::optional<std::vector<std::pair<Value, Value>>> pull_back_attention(Value pv, Value cotangent,
                                                                        const Activity& activity) {
  std::optional<Attention> attention = Finder(pv, activity).find();
  if (!attention) return std::nullopt;
  if (attention->tile.empty()) return pull_back_stored(*attention, cotangent, activity);
  return Backward(std::move(*attention), cotangent).run(activity);
}

}  // namespace fusile::autodiff
