#include "autodiff/score_tile.h"

#include <algorithm>

#include "autodiff/scaling_laws.h"
#include "autodiff/values.h"
#include "ops/ops.h"

namespace fusile::autodiff {
namespace {

// With wider heads, the products cost more to repeat than the scores do to store. Passes over the scores add to that.
constexpr i64 kWidestHead = 256;
constexpr i64 kWidestHeadWithReductions = 576;
// More would not fit one kernel.
constexpr std::size_t kMostNodesOfTile = 512;

Expr width_of(Value x, const auto& axes) {
  Expr width = 1;
  for (const auto axis : axes) width = width * x.size(axis);
  return width;
}

class TileFinder {
 public:
  TileFinder(Value pv, const Activity& activity)
      : graph_(*pv.graph), activity_(activity), weights_(operands_of(pv).front()), tile_{.pv = pv} {}

  std::optional<ScoreTile> find() && {
    if (!sums_over_keys() || !collect() || tile_.products.empty() || !is_worth_repeating()) return std::nullopt;
    // Weights that are the same for all keys, and sums of such, are no function of a score.
    const auto sums_spread = [&](NodeId id) { return tile_.spread.contains(source_of(id).id); };
    if (tile_.spread.contains(weights_.id) || std::ranges::any_of(tile_.sums, sums_spread)) return std::nullopt;
    keep_statistics();
    if (compares_with_row() || !std::ranges::all_of(maxima_, std::bind_front(&TileFinder::add_shift, this))) {
      return std::nullopt;
    }
    std::ranges::copy_if(tile_.computed, std::inserter(tile_.normalizations, tile_.normalizations.end()),
                         std::bind_front(&TileFinder::normalizes, this));
    return std::move(tile_);
  }

 private:
  [[nodiscard]] Value at(NodeId id) const { return {&graph_, id}; }
  [[nodiscard]] Value source_of(NodeId id) const { return at(graph_[id].operands.front()); }
  [[nodiscard]] bool runs_along_keys(Value x) const { return x.rank() > 0 && x.size(-1) == weights_.size(-1); }
  [[nodiscard]] bool has_each_row(Value x) const {
    return product(x.shape()) * weights_.size(-1) == product(weights_.shape());
  }

  [[nodiscard]] bool sums_over_keys() const {
    const auto& axes = graph_[tile_.pv.id].get<DotAxes>();
    return is_float(weights_.dtype()) && axes.left_contracted == std::vector{weights_.rank() - 1} &&
           weights_.size(-1) != 1 &&
           std::ranges::equal(axes.left_batch, ops::axis_range(0, std::ssize(axes.left_batch)));
  }

  [[nodiscard]] bool has_keys_for_columns(const Node& product) const {
    const auto& axes = product.get<DotAxes>();
    return is_float(product.type.dtype) &&
           at(product.operands[1]).rank() == axes.right_batch.size() + axes.right_contracted.size() + 1;
  }

  bool collect() {
    for (scores_ = {weights_.id}; !scores_.empty() || !row_values_.empty();) {
      const bool is_row = scores_.empty();
      std::vector<NodeId>& pending = is_row ? row_values_ : scores_;
      const NodeId id = pending.back();
      pending.pop_back();
      const auto [entry, is_new] = is_row_value_.emplace(id, is_row);
      if (entry->second != is_row || is_row_value_.size() > kMostNodesOfTile) return false;
      if (!is_new) continue;
      is_row ? visit_row_value(id) : visit_scores(id);
    }
    return true;
  }

  void visit_scores(NodeId id) {
    const Node& node = graph_[id];
    const Op op = activity_.is_input(id) ? Op::Input : node.op;
    if (op == Op::Dot && has_keys_for_columns(node)) {
      tile_.products.insert(id);
    } else if (class_of(op) == OpClass::Elementwise ||
               (op == Op::Reshape && (!activity_.is_active(id) || runs_along_keys(source_of(id))))) {
      tile_.computed.insert(id);
      scores_.insert(scores_.end(), node.operands.begin(), node.operands.end());
    } else if (op == Op::Broadcast && (source_of(id).rank() == 0 || source_of(id).size(-1) == 1)) {
      tile_.spread.insert(id);
      row_values_.push_back(node.operands.front());
    } else {
      tile_.given.insert(id);
    }
  }

  void visit_row_value(NodeId id) {
    const Node& node = graph_[id];
    if (activity_.is_input(id) || !is_float(node.type.dtype)) return;
    if (node.op == Op::Reduce) {
      const auto& [reducer, axes] = node.get<Reduction>();
      const bool is_over_keys = axes == std::vector{node.type.rank() - 1} && runs_along_keys(source_of(id));
      if (!is_over_keys || !has_each_row(at(id)) || (reducer != Reducer::Sum && reducer != Reducer::Max)) return;
      (reducer == Reducer::Sum ? tile_.sums : maxima_).insert(id);
      scores_.push_back(node.operands.front());
    } else if (class_of(node.op) == OpClass::Elementwise || node.op == Op::Reshape || node.op == Op::Broadcast) {
      tile_.rows.insert(id);
      row_values_.insert(row_values_.end(), node.operands.begin(), node.operands.end());
    }
  }

  [[nodiscard]] bool is_worth_repeating() const {
    std::vector<Expr> widths{width_of(tile_.pv, ops::axis_range(weights_.rank() - 1, tile_.pv.rank()))};
    for (const NodeId id : tile_.products) {
      widths.push_back(width_of(source_of(id), graph_[id].get<DotAxes>().left_contracted));
    }
    const bool reduces = !tile_.sums.empty() || !maxima_.empty();
    // Without a batch or a softmax, the keys are the features of an MLP: too few to share among the workers.
    if (maxima_.empty() && graph_[tile_.pv.id].get<DotAxes>().left_batch.empty()) return false;
    return std::ranges::all_of(widths, [&](const Expr& width) {
      const i64 least = width.bounds().min;
      return reduces ? least <= kWidestHeadWithReductions
                     : least <= kWidestHead && least < weights_.size(-1).bounds().max;
    });
  }

  /// Leaves in `rows` what follows from a reduction.
  void keep_statistics() {
    const auto follows = [&](NodeId id) { return tile_.is_statistic(id) || maxima_.contains(id); };
    for (const NodeId id : std::exchange(tile_.rows, {})) {
      if (std::ranges::any_of(graph_[id].operands, follows)) tile_.rows.insert(id);
    }
    for (const auto* part : {&tile_.computed, &tile_.spread, &tile_.sums, &tile_.rows, &maxima_}) {
      members_.insert(part->begin(), part->end());
    }
  }

  /// A score that is computed again may round to the other side of a row's threshold, such as its k-th largest.
  [[nodiscard]] bool compares_with_row() const {
    const auto is_threshold = [&](NodeId id) {
      return tile_.spread.contains(id) && is_float(at(id).dtype()) && product(source_of(id).shape()) != 1;
    };
    return std::ranges::any_of(tile_.computed, [&](NodeId id) {
      return primitive(graph_[id].op).gives_bool && std::ranges::any_of(graph_[id].operands, is_threshold);
    });
  }

  /// A maximum may be bounded, or joined with a sink, before it is subtracted.
  [[nodiscard]] NodeId as_subtracted(NodeId maximum) const {
    std::vector<NodeId> users;
    std::ranges::copy_if(members_, std::back_inserter(users),
                         [&](NodeId id) { return std::ranges::count(graph_[id].operands, maximum) > 0; });
    return users.size() == 1 && tile_.rows.contains(users.front()) ? as_subtracted(users.front()) : maximum;
  }

  /// The gradient of any other maximum would have to find its score again, bit for bit.
  bool add_shift(NodeId maximum) {
    const NodeId shift = as_subtracted(maximum);
    const auto laws = follow_change(graph_, members_, shift, {.shift = 1});
    tile_.shifts.insert(shift);
    for (const NodeId sum : tile_.sums) {
      const bool vanishes = laws.at(sum).value_or(ScalingLaw()).scale != 0;
      if (vanishes && has_each_row(at(shift))) tile_.shift_of_sum[sum] = shift;
    }
    return !activity_.is_active(shift) || laws.at(weights_.id) == ScalingLaw();
  }

  [[nodiscard]] bool normalizes(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op != Op::Div || !tile_.spread.contains(node.operands[1])) return false;
    const Value divisor = source_of(node.operands[1]);
    if (!tile_.is_statistic(divisor.id) || !has_each_row(divisor)) return false;
    constexpr ScalingLaw kProportional{.scale = 1};
    const auto laws = follow_change(graph_, members_, id, kProportional);
    const auto stays = [&](NodeId reduction) { return laws.at(reduction) == ScalingLaw(); };
    return laws.at(weights_.id) == kProportional && std::ranges::all_of(tile_.sums, stays) &&
           std::ranges::all_of(maxima_, stays);
  }

  Graph& graph_;
  const Activity& activity_;
  Value weights_;
  ScoreTile tile_;
  /// Yet to be visited.
  std::vector<NodeId> scores_;
  std::vector<NodeId> row_values_;
  std::map<NodeId, bool> is_row_value_;
  std::set<NodeId> maxima_;
  /// All that lies between the products and the weights.
  std::set<NodeId> members_;
};

}  // namespace

std::optional<ScoreTile> find_score_tile(Value pv, const Activity& activity) {
  const Node& node = (*pv.graph)[pv.id];
  if (node.op != Op::Dot || on_chip_origin(node) != nullptr) return std::nullopt;
  return TileFinder(pv, activity).find();
}

}  // namespace fusile::autodiff
