#include "passes/group_gathered_products.h"

#include <algorithm>
#include <map>

#include "graph/rewriter.h"
#include "ops/folding.h"
#include "ops/grouped.h"
#include "ops/ops.h"
#include "ops/routing.h"
#include "passes/eliminate_common_subexpressions.h"
#include "passes/simplify_algebra.h"
#include "support/dtype.h"

namespace fusile::passes {
namespace {

using ops::Axes;
using ops::Value;

// A smaller matrix is read in less time than sorting its row takes.
constexpr i64 kSmallestGroupedMatrix = 512;
// Of the views above a gather, and of the work between two products. It bounds the recursion.
constexpr int kDeepestRouting = 24;

/// The fewest leading axes of `shape` that hold `count` elements.
std::optional<int> leading_axes(std::span<const Expr> shape, const Expr& count) {
  for (int axes = 0; axes <= std::ssize(shape); ++axes) {
    if (product(shape.first(axes)) == count) return axes;
  }
  return std::nullopt;
}

Shape with_first(const Expr& first, Shape shape, int dropped) {
  shape.insert(shape.erase(shape.begin(), shape.begin() + dropped), first);
  return shape;
}

/// A tensor whose leading axes count the elements of `choices`, and whose others are those of the chosen `table[i]`.
struct Chosen {
  Value table;
  Value choices;

  [[nodiscard]] Expr rows() const { return product(choices.shape()); }
};

std::optional<Chosen> chosen_by_gather(Value x) {
  Graph& graph = *x.graph;
  const Node& node = graph[x.id];
  const Value table{&graph, node.operands[0]};
  const int leading = x.rank() + 1 - table.rank();
  if (node.operands.size() != 2 || leading < 1 || graph[node.operands[1]].op != Op::Broadcast) return std::nullopt;
  for (int axis = 1; axis < table.rank(); ++axis) {
    const int follows = node.get<GatherAxes>().result_axes[axis];
    if (follows != leading + axis - 1 || x.size(follows) != table.size(axis)) return std::nullopt;
  }
  Value choices{&graph, graph[node.operands[1]].operands.front()};
  Shape own = x.shape();
  std::fill(own.begin() + leading, own.end(), 1);
  if (choices.shape() != own) return std::nullopt;
  while (graph[choices.id].op == Op::Reshape) choices.id = graph[choices.id].operands.front();
  return Chosen{table, choices};
}

/// Moves the casts and views that follow a gather to its table.
std::optional<Chosen> as_chosen(Value x, int depth = 0) {
  const Node node = (*x.graph)[x.id];
  if (node.op == Op::Gather) return chosen_by_gather(x);
  if (depth == kDeepestRouting || (node.op != Op::Cast && node.op != Op::Reshape && node.op != Op::Transpose))
    return {};
  const Value source{x.graph, node.operands.front()};
  std::optional<Chosen> chosen = as_chosen(source, depth + 1);
  const std::optional<int> leading = chosen ? leading_axes(x.shape(), chosen->rows()) : std::nullopt;
  if (!chosen || !leading) return std::nullopt;
  Value& table = chosen->table;
  if (node.op == Op::Transpose) {
    const std::vector<int>& axes = node.get<Permutation>().axes;
    Axes order{0};
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axis < *leading && axes[axis] != axis) return std::nullopt;
      if (axis >= *leading) order.push_back(axes[axis] - *leading + 1);
    }
    table = transpose(reshape(table, with_first(table.size(0), source.shape(), *leading)), order);
  }
  table = reshape(cast(table, x.dtype()), with_first(table.size(0), x.shape(), *leading));
  return chosen;
}

/// The rows of one set of choices, in the order of their groups.
class SortedRows {
 public:
  explicit SortedRows(const Chosen& chosen)
      : rows_(chosen.rows()), routing_(reshape(chosen.choices, {rows_}), chosen.table.size(0)) {}

  /// The leading axes of `x` and of `shape` count the rows.
  Value multiply(Value x, Value weights, Multiplication multiplication, const Shape& shape) {
    const Value left = reshape(sorted(x), {rows_, weights.size(1)});
    const Value product = grouped_dot(left, weights, routing_.ends, multiplication);
    const Value result = reshape(take(product, routing_.inverse, 0), shape);
    known_[result.id] = reshape(product, flat_shape(result));
    return result;
  }

 private:
  [[nodiscard]] Shape flat_shape(Value x) const {
    return with_first(rows_, x.shape(), leading_axes(x.shape(), rows_).value());
  }

  Value sorted(Value x, int depth = 0) {
    const std::optional<Value> followed = after_products(x, depth);
    return followed ? *followed : take(reshape(x, flat_shape(x)), routing_.order, 0);
  }

  /// `x` in sorted order, if it is work within the rows of earlier products.
  std::optional<Value> after_products(Value x, int depth) {
    const auto [known, is_new] = known_.try_emplace(x.id);
    if (is_new && depth < kDeepestRouting && leading_axes(x.shape(), rows_)) known->second = followed(x, depth + 1);
    return known->second;
  }

  std::optional<Value> followed(Value x, int depth) {
    Graph& graph = *x.graph;
    Node node = graph[x.id];
    const auto follows = [&](NodeId operand) { return after_products({&graph, operand}, depth).has_value(); };
    const bool is_elementwise = class_of(node.op) == OpClass::Elementwise;
    if ((!is_elementwise && node.op != Op::Reshape && node.op != Op::Slice) ||
        std::ranges::none_of(node.operands, follows))
      return std::nullopt;
    if (auto* strided = std::get_if<Strided>(&node.attributes)) {
      const int leading = leading_axes(x.shape(), rows_).value();
      for (int axis = 0; axis < leading; ++axis) {
        if (x.size(axis) != graph[node.operands[0]].type.shape[axis] || strided->steps[axis] != 1) return std::nullopt;
      }
      strided->starts = with_first(0, strided->starts, leading);
      strided->steps.insert(strided->steps.erase(strided->steps.begin(), strided->steps.begin() + leading), 1);
    }
    node.type.shape = flat_shape(x);
    for (NodeId& operand : node.operands) {
      const Value source{&graph, operand};
      const bool is_number =
          graph[operand].op == Op::Broadcast && product(graph[graph[operand].operands[0]].type.shape) == 1;
      operand = is_number ? broadcast_to(reshape(Value{&graph, graph[operand].operands[0]}, {}), node.type.shape).id
                          : sorted(source, depth).id;
    }
    return ops::emit(graph, std::move(node));
  }

  Expr rows_;
  ops::Routing routing_;
  std::map<NodeId, std::optional<Value>> known_;
};

class ProductGrouper {
 public:
  ProductGrouper(const Graph& source, const Target& target)
      : target_(target), sizes_(source.sizes().typical_values()) {}

  NodeId add(Graph& graph, Node node, NodeId /*original*/) {
    for (int side = 0; node.op == Op::Dot && is_float(node.type.dtype) && side < 2; ++side) {
      if (const std::optional<Value> product = grouped(graph, node, side)) return product->id;
    }
    return graph.add(std::move(node));
  }

 private:
  /// With fewer rows than groups, few matrices are read twice. But only a grouped product reads packed panels.
  [[nodiscard]] bool pays(const Chosen& chosen) const {
    const i64 groups = evaluate(chosen.table.size(0), sizes_);
    if (groups < 2 || evaluate(product(chosen.table.shape()), sizes_) < groups * kSmallestGroupedMatrix) return false;
    return evaluate(chosen.rows(), sizes_) > groups ||
           (target_.packing == Packing::Panels && ops::is_fixed(*chosen.table.graph, chosen.table.id));
  }

  /// `side` is that of the weights.
  std::optional<Value> grouped(Graph& graph, const Node& dot, int side) {
    const auto& axes = dot.get<DotAxes>();
    const Value weights{&graph, dot.operands[side]};
    const Value x{&graph, dot.operands[1 - side]};
    const std::optional<Chosen> chosen = as_chosen(weights);
    if (!chosen || !pays(*chosen)) return std::nullopt;
    const int leading = leading_axes(weights.shape(), chosen->rows()).value();
    const std::vector<int>& batch = side == 0 ? axes.left_batch : axes.right_batch;
    const std::vector<int>& depth = side == 0 ? axes.left_contracted : axes.right_contracted;
    if (std::ssize(batch) > leading || !std::ranges::equal(batch, ops::axis_range(0, std::ssize(batch))) ||
        depth.size() != 1 || depth.front() < leading) {
      return std::nullopt;
    }
    // The other operand has one row for each point of the batch, which serves the rest of the leading axes too.
    const std::vector<int>& own_batch = side == 0 ? axes.right_batch : axes.left_batch;
    Shape shape = weights.shape();
    shape.resize(leading);
    shape.push_back(weights.size(depth.front()));
    Shape own = shape;
    std::fill(own.begin() + std::ssize(batch), own.end() - 1, 1);
    if (own_batch != batch || product(x.shape()) != product(own)) return std::nullopt;

    const Value table = move_axis(reshape(chosen->table, with_first(chosen->table.size(0), weights.shape(), leading)),
                                  depth.front() - leading + 1, 1);
    const Shape all = table.shape();
    const Value matrices = reshape(table, {all[0], all[1], product(std::span(all).subspan(2))});
    SortedRows& rows = sorted_.try_emplace({chosen->choices.id, all[0].hash()}, *chosen).first->second;
    return rows.multiply(broadcast_to(reshape(x, own), shape), matrices, axes.multiplication, dot.type.shape);
  }

  const Target& target_;
  std::vector<i64> sizes_;
  /// By the choices and the number of groups.
  std::map<std::pair<NodeId, std::uint64_t>, SortedRows> sorted_;
};

bool multiplies_gathered_matrices(const Graph& graph) {
  std::vector<bool> is_gathered(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool follows = std::ranges::any_of(node.operands, [&](NodeId operand) { return is_gathered[operand]; });
    if (follows && node.op == Op::Dot) return true;
    is_gathered[id] = node.op == Op::Gather ? graph[node.operands.front()].type.rank() > 2
                                            : follows && (node.op == Op::Cast || class_of(node.op) == OpClass::View);
  }
  return false;
}

}  // namespace

Graph group_gathered_products(Graph graph, const Target& target) {
  if (!multiplies_gathered_matrices(graph)) return graph;
  ProductGrouper grouper(graph, target);
  // Products with equal choices share their sorting.
  return simplify_algebra(
      rewrite(eliminate_common_subexpressions(graph), std::bind_front(&ProductGrouper::add, &grouper)));
}

}  // namespace fusile::passes
