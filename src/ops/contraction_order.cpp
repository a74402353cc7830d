#include "ops/contraction_order.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>

namespace fusile::ops {
namespace {

using Order = std::vector<Pairing>;
using Operands = std::vector<AxisSet>;

// Six operands have 2,700 orders.
constexpr std::size_t kMostSearchedOperands = 6;
// In multiplications: writing an element and reading it again.
constexpr double kCostOfElement = 16;
// How much dearer than the best an order may become before other sizes compile a variant of their own.
constexpr double kMostRegret = 4;

class Search {
 public:
  Search(const Shape& extents, std::span<const i64> sizes, AxisSet result) : result_(result) {
    for (const Expr& extent : extents) extents_.push_back(static_cast<double>(evaluate(extent, sizes)));
  }

  [[nodiscard]] double cost_of(Operands operands, const Order& order) const {
    double cost = 0;
    for (const Pairing& pair : order) cost += multiply(operands, pair);
    return cost;
  }

  Order cheapest(const Operands& operands) {
    extend(operands, 0);
    return best_;
  }

 private:
  [[nodiscard]] double elements(AxisSet axes) const {
    double count = 1;
    for (; axes != 0; axes &= axes - 1) count *= extents_[std::countr_zero(axes)];
    return count;
  }

  /// The axes of the pair that the result or another operand has.
  [[nodiscard]] AxisSet kept(const Operands& operands, const Pairing& pair) const {
    AxisSet needed = result_;
    for (std::size_t i = 0; i < operands.size(); ++i) needed |= i != pair.first && i != pair.second ? operands[i] : 0;
    return (operands[pair.first] | operands[pair.second]) & needed;
  }

  /// Returns the cost. An axis that only one of the two has, and nothing else needs, is summed beforehand.
  double multiply(Operands& operands, const Pairing& pair) const {
    const AxisSet axes = kept(operands, pair);
    const double products = elements(axes | (operands[pair.first] & operands[pair.second]));
    operands[pair.first] = axes;
    operands.erase(operands.begin() + static_cast<std::ptrdiff_t>(pair.second));
    return products + (kCostOfElement * elements(axes));
  }

  /// All of them for a few operands, and otherwise the one that frees the most memory.
  [[nodiscard]] Order candidates(const Operands& operands) const {
    Order pairs;
    for (std::size_t first = 0; first < operands.size(); ++first) {
      for (std::size_t second = first + 1; second < operands.size(); ++second) pairs.emplace_back(first, second);
    }
    if (operands.size() <= kMostSearchedOperands) return pairs;
    return {std::ranges::min(pairs, {}, [&](const Pairing& pair) {
      return elements(kept(operands, pair)) - elements(operands[pair.first]) - elements(operands[pair.second]);
    })};
  }

  void extend(const Operands& operands, double cost) {
    if (least_ && cost >= *least_) return;
    if (operands.size() == 1) {
      least_ = cost;
      best_ = order_;
    }
    for (const Pairing& pair : candidates(operands)) {
      Operands rest = operands;
      const double step = multiply(rest, pair);
      order_.push_back(pair);
      extend(rest, cost + step);
      order_.pop_back();
    }
  }

  std::vector<double> extents_;
  AxisSet result_;
  Order order_;
  Order best_;
  std::optional<double> least_;
};

}  // namespace

Order contraction_order(SizeEnv& sizes, const Shape& extents, const Operands& operands, AxisSet result) {
  if (operands.size() < 3) return Order(operands.size() - 1, {0, 1});
  if (std::ranges::all_of(extents, &Expr::is_constant)) return Search(extents, {}, result).cheapest(operands);
  // It is first called now, for the hints, and then before each run. Its sign is a guard.
  const auto chosen = std::make_shared<Order>();
  sizes.derive([=](std::span<const i64> values) -> i64 {
    Search search(extents, values, result);
    const Order best = search.cheapest(operands);
    if (chosen->empty()) *chosen = best;
    return search.cost_of(operands, *chosen) <= kMostRegret * search.cost_of(operands, best) ? 1 : 0;
  });
  return *chosen;
}

}  // namespace fusile::ops
