#include "passes/legalize/cut_statistics_for_tiles.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "passes/assign_layouts.h"
#include "passes/eliminate_common_subexpressions.h"
#include "passes/eliminate_dead_code.h"
#include "passes/legalize/chunked_reductions.h"
#include "passes/legalize/product_shapes.h"
#include "passes/legalize/split_long_reductions.h"
#include "support/dtype.h"
#include "target/tile_chunk.h"

namespace fusile::passes {
namespace {

using ops::Value;

// A product with fewer rows or columns may get no tiles.
constexpr i64 kNarrowestTiledSide = 16;
// With fewer, one small launch sums them all.
constexpr i64 kFewestSummedRows = 1024;

/// By node: whether it, or what follows from it element by element, is broadcast, as a norm's statistics are.
std::vector<bool> broadcast_later(const Graph& graph) {
  std::vector<bool> is_broadcast(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Op op = graph[id].op;
    const bool passes_on = class_of(op) == OpClass::Elementwise || op == Op::Reshape || op == Op::Transpose;
    if (op != Op::Broadcast && !(passes_on && is_broadcast[id])) continue;
    for (const NodeId operand : graph[id].operands) is_broadcast[operand] = true;
  }
  return is_broadcast;
}

/// Reduced axes that are neighbours in memory become two: the chunks, and the `length` elements of each.
struct TileCut {
  /// All axes, as they lie in memory, and the run among them.
  std::vector<int> order;
  int first = 0;
  int last = 0;
  i64 length = 0;

  /// Of a tensor with the shape that was cut, or with that of its reduction.
  [[nodiscard]] Value apply(Value x) const {
    const Value ordered = transpose(x, ops::Axes(order.begin(), order.end()));
    Shape shape = ordered.shape();
    const Expr run = product(std::span(shape).subspan(first, last - first));
    shape.erase(shape.begin() + first, shape.begin() + last);
    shape.insert(shape.begin() + first, {run == 1 ? run : floor_div(run, length), run == 1 ? 1 : length});
    return reshape(ordered, shape);
  }
  [[nodiscard]] i64 within() const { return first + 1; }

  /// Reduces the results of the chunks to the shape that the whole reduction has.
  [[nodiscard]] Value join(Value partial, const Node& whole) const {
    return restore(sum(partial, across(whole)), whole);
  }

  [[nodiscard]] ops::Axes across(const Node& whole) const {
    ops::Axes axes{first};
    for (int place = 0; place < std::ssize(order); ++place) {
      const bool is_reduced = std::ranges::count(whole.get<Reduction>().axes, order[place]) > 0;
      if (is_reduced && (place < first || place >= last))
        axes.push_back(place < first ? place : place - (last - first) + 2);
    }
    std::ranges::sort(axes);
    return axes;
  }

  [[nodiscard]] Value restore(Value joined, const Node& whole) const {
    Shape shape;
    ops::Axes back(order.size());
    for (const int axis : order) {
      back[axis] = std::ssize(shape);
      shape.push_back(whole.type.shape[axis]);
    }
    return transpose(reshape(joined, shape), back);
  }
};

class StatisticsCutter {
 public:
  StatisticsCutter(const Graph& source, const Target& target)
      : source_(source), target_(target), sizes_(source.sizes().typical_values()) {
    const std::vector<NodeId> products = products_behind(source);
    const std::vector<bool> is_broadcast = broadcast_later(source);
    for (NodeId id = 0; id < source.size(); ++id) {
      const Node& sum = source[id];
      if (sum.op != Op::Reduce) continue;
      if (!sums_squares(sum)) {
        consider_columns(id, products[sum.operands.front()]);
        continue;
      }
      const std::optional<Variance> variance = as_variance(source, sum);
      const NodeId x = variance ? variance->operand : source[sum.operands.front()].operands.front();
      if (products[x] < 0 || (is_broadcast[id] && !outgrows_chip(laid_out(), sum, target))) continue;
      const std::optional<TileCut> cut = plan(x, sum.get<Reduction>().axes, source[products[x]]);
      if (!cut) continue;
      cuts_[id] = *cut;
      if (variance) cuts_[variance->total] = *cut;
    }
  }

  [[nodiscard]] bool has_cuts() const { return !cuts_.empty(); }

  NodeId add(Graph& graph, Node node, NodeId original) const {
    const auto found = cuts_.find(original);
    if (found == cuts_.end()) return graph.add(std::move(node));
    const TileCut& cut = found->second;
    if (as_variance(source_, source_[original])) return squared_deviations(graph, node, cut).id;
    return cut.join(sum(cut.apply({&graph, node.operands.front()}), {cut.within()}), node).id;
  }

 private:
  [[nodiscard]] i64 typical(const Expr& size) const { return evaluate(size, sizes_); }

  const Graph& laid_out() { return laid_out_ ? *laid_out_ : laid_out_.emplace(assign_layouts(source_)); }

  [[nodiscard]] bool sums_squares(const Node& sum) const {
    const Node& addend = source_[sum.operands.front()];
    return sum.get<Reduction>().reducer == Reducer::Sum && sum.type.dtype == DType::Float32 && addend.op == Op::Mul &&
           addend.operands[0] == addend.operands[1];
  }

  /// A sum of each column of what follows a product, as for the gradient of a bias or of a norm's scale.
  void consider_columns(NodeId id, NodeId product) {
    const Node& sum = source_[id];
    const auto& [reducer, axes] = sum.get<Reduction>();
    if (!target_.has_tma_and_wgmma || product < 0 || reducer != Reducer::Sum || sum.type.dtype != DType::Float32)
      return;
    const Node& producer = source_[product];
    const ProductShape gemm = shape_of_product(source_, producer);
    const bool keeps_columns = fusile::product(sum.type.shape) == gemm.columns && gemm.batch == 1 &&
                               fusile::product(source_[sum.operands.front()].type.shape) == gemm.rows * gemm.columns;
    if (!keeps_columns || !is_half(source_[producer.operands[0]].type.dtype) || typical(gemm.rows) < kFewestSummedRows)
      return;
    const std::optional<TileCut> cut = plan(sum.operands.front(), axes, producer);
    if (cut && cut->last < std::ssize(cut->order)) cuts_.emplace(id, *cut);
  }

  /// Takes the longest run that lies within one side of the product.
  [[nodiscard]] std::optional<TileCut> plan(NodeId x, const std::vector<int>& axes, const Node& producer) {
    const ProductShape gemm = shape_of_product(source_, producer);
    const std::array sides{producer.op == Op::Dot ? gemm.batch * gemm.rows : gemm.rows, gemm.columns};
    const Shape& shape = source_[x].type.shape;
    if (std::min(typical(sides[0]), typical(sides[1])) < kNarrowestTiledSide || std::ssize(shape) >= kMaxRank) {
      return std::nullopt;
    }
    // A value that is only widened is stored as it was before.
    const bool is_widened = source_[x].op == Op::Cast && is_half(source_[source_[x].operands.front()].type.dtype);
    TileCut cut{.order = laid_out()[is_widened ? source_[x].operands.front() : x].layout};
    if (cut.order.empty()) {
      cut.order.resize(shape.size());
      std::iota(cut.order.begin(), cut.order.end(), 0);
    }
    const auto joins_run = [&](int axis) { return shape[axis] == 1 || std::ranges::count(axes, axis) > 0; };
    Expr longest = 1;
    for (int first = 0, last = 0; first < std::ssize(shape); first = ++last) {
      Expr run = 1;
      while (last < std::ssize(shape) && joins_run(cut.order[last])) run = run * shape[cut.order[last++]];
      const auto holds_run = [&](const Expr& side) { return exact_div(side, run).has_value(); };
      if (typical(run) <= typical(longest) || std::ranges::none_of(sides, holds_run)) continue;
      std::tie(longest, cut.first, cut.last) = std::tuple(run, first, last);
    }
    for (cut.length = longest_tile_chunk(target_); cut.length >= kShortestTileChunk; cut.length /= 2) {
      if (longest != cut.length && exact_div(longest, cut.length)) return cut;
    }
    return std::nullopt;
  }

  /// Of chunks with n elements and the sum t: Σ(x - mean)² = Σ(x - t / n)² + Σ(t - n mean)² / n. The second sum is
  /// spelled as a variance again, which can be split further.
  static Value squared_deviations(Graph& graph, const Node& node, const TileCut& cut) {
    const std::vector<NodeId> centred = graph[graph[node.operands.front()].operands.front()].operands;
    const Node mean = graph[graph[centred[1]].operands.front()];
    const auto count = static_cast<double>(cut.length);
    const Value chunks = cut.apply({&graph, centred[0]});
    const Value totals = sum(chunks, {cut.within()});
    // With no small node between the two passes over a chunk, the planner joins them before anything else.
    const Value own = sum(square(chunks - (broadcast_to(totals, chunks.shape()) * (1 / count))), {cut.within()});

    const ops::Axes across = cut.across(node);
    const Value total = sum(totals, across);
    const Node& spread = graph[mean.operands[1]];
    const Value source{&graph, spread.op == Op::Broadcast ? spread.operands.front() : mean.operands[1]};
    const Value factor = product(source.shape()) == 1 ? reshape(source, {}) : cut.apply({&graph, mean.operands[1]});
    const Value centre = mean.op == Op::Div ? total / (factor * (1 / count)) : total * (factor * count);
    return cut.restore(sum(own, across) + (sum(square(totals - centre), across) * (1 / count)), node);
  }

  const Graph& source_;
  const Target& target_;
  std::vector<i64> sizes_;
  std::optional<Graph> laid_out_;
  /// By the sum that is cut.
  std::map<NodeId, TileCut> cuts_;
};

}  // namespace

Graph cut_statistics_for_tiles(Graph graph, const Target& target) {
  if (longest_tile_chunk(target) < kShortestTileChunk) return graph;
  const StatisticsCutter cutter(graph, target);
  if (!cutter.has_cuts()) return graph;
  return eliminate_dead_code(
      eliminate_common_subexpressions(rewrite(graph, std::bind_front(&StatisticsCutter::add, &cutter))));
}

}  // namespace fusile::passes
