#include "passes/find_products.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "graph/rewriter.h"
#include "ops/ops.h"
#include "passes/eliminate_dead_code.h"

namespace fusile::passes {
namespace {

// With fewer rows, columns or terms, a tile is mostly padding, and a reduction fuses with more.
constexpr i64 kShortestSideOfProduct = 16;

/// The axes of the terms, by their part in the product.
struct AxesOfTerms {
  ops::Axes batch;
  /// The rows and the columns.
  std::array<ops::Axes, 2> own;
  ops::Axes summed;
};

std::optional<AxesOfTerms> as_product(const Graph& graph, const std::vector<int>& uses, const Node& sum) {
  if (sum.op != Op::Reduce || reducer_of(sum) != Reducer::Sum || on_chip_origin(sum) != nullptr) return std::nullopt;
  const Node& terms = graph[sum.operands.front()];
  const auto is_broadcast = [&](NodeId id) { return graph[id].op == Op::Broadcast; };
  // A product would round 16-bit operands that a reduction keeps wide.
  if (!is_float(sum.type.dtype) || is_half(sum.type.dtype) || terms.op != Op::Mul || uses[sum.operands.front()] != 1 ||
      !std::ranges::all_of(terms.operands, is_broadcast)) {
    return std::nullopt;
  }
  const Shape& shape = terms.type.shape;
  const auto varies = [&](int side, int axis) {
    const Shape& source = graph[graph[terms.operands[side]].operands.front()].type.shape;
    const auto own = axis + std::ssize(source) - std::ssize(shape);
    return shape[axis] == 1 || (own >= 0 && source[own] != 1);
  };
  AxesOfTerms axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_shared = varies(0, axis) && varies(1, axis);
    const bool is_summed = std::ranges::count(sum.get<Reduction>().axes, axis) > 0;
    if (!is_shared && (is_summed || varies(0, axis) == varies(1, axis))) return std::nullopt;
    (is_summed ? axes.summed : is_shared ? axes.batch : axes.own[varies(0, axis) ? 0 : 1]).push_back(axis);
  }
  const auto is_long = [&](const ops::Axes& side) {
    Expr length = 1;
    for (const i64 axis : side) length = length * shape[axis];
    return length.bounds().max >= kShortestSideOfProduct;
  };
  return is_long(axes.summed) && std::ranges::all_of(axes.own, is_long) ? std::optional(axes) : std::nullopt;
}

ops::Value multiply(Graph& graph, const Node& sum, const AxesOfTerms& axes) {
  const std::vector<NodeId> factors = graph[sum.operands.front()].operands;
  // The last axis of the result belongs among the columns.
  const int left = axes.own[0].back() < axes.own[1].back() ? 0 : 1;
  const auto operand = [&](int side, std::vector<int>& batch, std::vector<int>& contracted) {
    const ops::Value source{&graph, graph[factors[side]].operands.front()};
    const ops::Axes& absent = axes.own[1 - side];
    const auto place_of = [&](i64 axis) {
      return static_cast<int>(axis - (std::ranges::lower_bound(absent, axis) - absent.begin()));
    };
    std::ranges::transform(axes.batch, std::back_inserter(batch), place_of);
    std::ranges::transform(axes.summed, std::back_inserter(contracted), place_of);
    return squeeze(align_at(source, sum.type.rank() - source.rank(), sum.type.rank()), absent);
  };
  DotAxes dot;
  const ops::Value a = operand(left, dot.left_batch, dot.left_contracted);
  const ops::Value b = operand(1 - left, dot.right_batch, dot.right_contracted);
  ops::Axes places = axes.batch;
  for (const int side : {left, 1 - left}) places.insert(places.end(), axes.own[side].begin(), axes.own[side].end());
  ops::Axes order = ops::axis_range(0, std::ssize(places));
  std::ranges::sort(order, {}, [&](i64 axis) { return places[axis]; });
  return expand_dims(transpose(dot_general(a, b, dot), order), axes.summed);
}

}  // namespace

Graph find_products(Graph graph) {
  const std::vector<int> uses = count_uses(graph);
  std::unordered_map<NodeId, AxesOfTerms> products;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (auto axes = as_product(graph, uses, graph[id])) products.emplace(id, std::move(*axes));
  }
  if (products.empty()) return graph;
  return eliminate_dead_code(rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    return products.contains(original) ? multiply(target, node, products.at(original)).id : target.add(std::move(node));
  }));
}

}  // namespace fusile::passes
