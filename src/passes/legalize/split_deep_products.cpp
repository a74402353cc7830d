#include "passes/legalize/split_deep_products.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "graph/dequantization.h"
#include "graph/rewriter.h"
#include "graph/weight_gradient.h"
#include "ops/contractions.h"
#include "ops/elementwise.h"
#include "ops/folding.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "passes/legalize/product_shapes.h"
#include "support/arithmetic.h"
#include "support/dtype.h"

namespace fusile::passes {
namespace {

using ops::Value;

// With fewer rows or columns, a product is a GEMV or a reduction.
constexpr i64 kNarrowestSplitSide = 8;
// So many such reductions keep a worker busy. Each must be deep enough for a team, and a few chunks spare no launch.
constexpr i64 kSumsOfWorker = 1024;
constexpr i64 kShallowestReduction = 512;
constexpr i64 kFewestChunksOfReduction = 4;
// Of a main loop. A chunk has whole steps, and enough of them to fill the loop's pipeline.
constexpr i64 kDepthOfStep = 64;
constexpr i64 kShallowestChunk = 4 * kDepthOfStep;
// The rows and columns of the usual tiles. A cluster can share the depth of the small ones by itself, at a price.
constexpr std::array<std::array<double, 2>, 8> kUsualTiles{
    {{64, 64}, {64, 128}, {128, 64}, {128, 128}, {256, 64}, {128, 192}, {128, 256}, {256, 128}}};
constexpr std::size_t kSmallTiles = 3;
constexpr double kSlowdownInCluster = 1.6;
// The sum is a launch, and the chunks' results leave the tiles with nothing to hide behind.
constexpr double kLaunchesOfSplit = 2;
// Through the cache: they are written at half the rate at which they are read.
constexpr double kTripsOfPartialSums = 3;
// The estimate is rough, and a product that stays whole keeps its epilogue.
constexpr double kLeastSpeedupOfSplit = 1.15;
// Of the vectors whose scores a chain can keep on chip.
constexpr i64 kLongestChainedVector = 576;

/// A product of fixed sizes, on a target.
class SplitTimer {
 public:
  SplitTimer(const ProductShape& shape, DType dtype, Multiplication multiplication, const Target& target)
      : target_(target),
        batch_(static_cast<double>(shape.batch.constant_part())),
        rows_(static_cast<double>(shape.rows.constant_part())),
        columns_(static_cast<double>(shape.columns.constant_part())),
        depth_(static_cast<double>(shape.depth.constant_part())),
        element_bytes_(static_cast<double>(bytes_of(dtype))),
        flops_per_us_(is_half(dtype)                               ? target.half_flops_per_us
                      : multiplication == Multiplication::TFloat32 ? target.tf32_flops_per_us
                                                                   : target.flops_per_us) {}

  [[nodiscard]] double whole_us() const {
    double us = in_tiles(1, kUsualTiles.size());
    for (int blocks = 2; blocks <= target_.cluster_workers; blocks *= 2) {
      us = std::min(us, kSlowdownInCluster * in_tiles(blocks, kSmallTiles));
    }
    return us;
  }

  [[nodiscard]] double split_us(i64 chunks) const {
    const double partial_bytes = static_cast<double>(chunks) * batch_ * rows_ * columns_ * sizeof(float);
    return in_tiles(static_cast<double>(chunks), kUsualTiles.size()) + (kLaunchesOfSplit * target_.launch_us) +
           (kTripsOfPartialSums * partial_bytes / target_.cache_bytes_per_us);
  }

 private:
  /// The workers go through the tiles in waves, each as fast as it can multiply and fetch.
  [[nodiscard]] double in_tiles(double chunks, std::size_t usual_tiles) const {
    double us = std::numeric_limits<double>::infinity();
    for (const auto& [rows, columns] : std::span(kUsualTiles).first(usual_tiles)) {
      const double tiles = batch_ * chunks * std::ceil(rows_ / rows) * std::ceil(columns_ / columns);
      const double fetching = (rows + columns) * element_bytes_ * target_.workers / target_.cache_bytes_per_us;
      const double each = depth_ / chunks * std::max(2 * rows * columns / flops_per_us_, fetching);
      us = std::min(us, std::ceil(tiles / target_.workers) * each);
    }
    return us;
  }

  const Target& target_;
  double batch_;
  double rows_;
  double columns_;
  double depth_;
  double element_bytes_;
  double flops_per_us_;
};

i64 depth_of_chunk(i64 depth, i64 chunks) { return round_up(ceil_divide(depth, chunks), kDepthOfStep); }

bool is_run_of_axes(const std::vector<int>& axes) {
  return std::ranges::adjacent_find(axes, [](int a, int b) { return b != a + 1; }) == axes.end();
}

class DepthSplitter {
 public:
  DepthSplitter(const Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        behind_(products_behind(graph)),
        dequantizes_(find_dequantization(graph)),
        is_fixed_(ops::find_fixed(graph)) {
    const auto is_batched = [&](const Node& node) {
      return node.op == Op::Dot && shape_of_product(graph, node).batch != 1;
    };
    while (first_batched_ < graph.size() && !is_batched(graph[first_batched_])) ++first_batched_;
  }

  /// 1 if it stays whole.
  [[nodiscard]] i64 chunks_of(const Node& node) const {
    const ProductShape shape = shape_of_product(graph_, node);
    if (!is_splittable(node, shape)) return 1;
    if (std::min(shape.rows.constant_part(), shape.columns.constant_part()) < kNarrowestSplitSide) {
      return node.op == Op::Convolution && is_weight_gradient(graph_, node) ? chunks_of_reductions(node, shape) : 1;
    }
    const i64 depth = shape.depth.constant_part();
    const SplitTimer timer(shape, graph_[node.operands[0]].type.dtype, multiplication_of(node), target_);
    i64 best = 1;
    double least_us = timer.whole_us() / kLeastSpeedupOfSplit;
    for (i64 chunks = 2; chunks <= std::min<i64>(target_.workers, depth / kShallowestChunk); ++chunks) {
      if (!divides(node, depth, chunks) || timer.split_us(chunks) >= least_us) continue;
      best = chunks;
      least_us = timer.split_us(chunks);
    }
    return best;
  }

 private:
  /// As for the weights of a depthwise convolution, which have no tiles.
  [[nodiscard]] i64 chunks_of_reductions(const Node& node, const ProductShape& shape) const {
    const i64 depth = shape.depth.constant_part();
    const i64 sums = (shape.batch * shape.rows * shape.columns).constant_part();
    i64 best = 1;
    for (i64 chunks = 2; chunks <= depth / kShallowestReduction && best * sums < kSumsOfWorker * target_.workers;
         ++chunks) {
      if (divides(node, depth, chunks)) best = chunks;
    }
    return depth < kFewestChunksOfReduction * kShallowestReduction ? 1 : best;
  }

  [[nodiscard]] bool is_splittable(const Node& node, const ProductShape& shape) const {
    const DType dtype = graph_[node.operands[0]].type.dtype;
    const auto takes_axis = [&](NodeId id) { return !dequantizes_[id] && graph_[id].type.rank() < kMaxRank; };
    if ((!is_half(dtype) && dtype != DType::Float32) || on_chip_origin(node) != nullptr ||
        !(shape.batch * shape.rows * shape.columns * shape.depth).is_constant() || node.type.rank() + 2 > kMaxRank ||
        !std::ranges::all_of(node.operands, takes_axis)) {
      return false;
    }
    const auto* axes = std::get_if<DotAxes>(&node.attributes);
    if (axes == nullptr) return true;
    // Graphs for other sizes share a packed matrix of weights, and chunks of it would be a second copy.
    if (is_fixed_[node.operands[0]] || is_fixed_[node.operands[1]]) return false;
    return !axes->left_contracted.empty() && is_run_of_axes(axes->left_contracted) &&
           is_run_of_axes(axes->right_contracted) && !may_end_chain(node, shape);
  }

  /// A chain shares out its keys by itself, and stores no scores. Those of a batch may have come a long way.
  [[nodiscard]] bool may_end_chain(const Node& dot, const ProductShape& shape) const {
    const NodeId left = dot.operands[0];
    if (shape.columns.constant_part() > kLongestChainedVector) return false;
    if (shape.batch != 1) return first_batched_ <= left;
    if (behind_[left] < 0) return false;
    const ProductShape first = shape_of_product(graph_, graph_[behind_[left]]);
    return first.columns == shape.depth && first.depth.bounds().max <= kLongestChainedVector;
  }

  /// The last chunk of a Dot may be padded. Those of a convolution are groups of its channels.
  [[nodiscard]] bool divides(const Node& node, i64 depth, i64 chunks) const {
    if (node.op == Op::Dot) return ceil_divide(depth, depth_of_chunk(depth, chunks)) == chunks;
    const i64 channels = graph_[node.operands[1]].type.shape[1].constant_part();
    return channels % (chunks * (is_weight_gradient(graph_, node) ? 1 : kDepthOfStep)) == 0;
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<NodeId> behind_;
  std::vector<bool> dequantizes_;
  std::vector<bool> is_fixed_;
  NodeId first_batched_ = 0;
};

/// `x` with `sizes` in the place of its axes from `first` up to `last`.
Value with_axes_replaced(Value x, int first, int last, const Shape& sizes) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + last), sizes.begin(), sizes.end());
  return reshape(x, shape);
}

/// The chunks become the first axis of the batch.
Value cut_depth(Value x, i64 depth, i64 chunks, std::vector<int>& batch, std::vector<int>& contracted) {
  const int axis = contracted.front();
  const auto count = static_cast<int>(contracted.size());
  const i64 chunk = depth_of_chunk(depth, chunks);
  x = with_axes_replaced(x, axis, axis + count, {depth});
  std::vector<ops::Padding> padding(x.rank() - axis);
  padding.front().high = (chunks * chunk) - depth;
  for (int& other : batch) other += other > axis ? 2 - count : 0;
  batch.insert(batch.begin(), axis);
  contracted = {axis + 1};
  return with_axes_replaced(pad(x, padding, scalar_like(x, 0)), axis, axis + 1, {chunks, chunk});
}

Value dot_in_chunks(Graph& graph, const Node& node, i64 chunks, Multiplication multiplication) {
  const i64 depth = shape_of_product(graph, node).depth.constant_part();
  DotAxes axes = node.get<DotAxes>();
  axes.multiplication = multiplication;
  const Value left = cut_depth({&graph, node.operands[0]}, depth, chunks, axes.left_batch, axes.left_contracted);
  const Value right = cut_depth({&graph, node.operands[1]}, depth, chunks, axes.right_batch, axes.right_contracted);
  return sum(dot_general(left, right, axes), {0});
}

/// Channels-last, whatever else the value's axes are.
Value with_pixels_outside(Value x, int channel_axes) {
  std::vector<int> layout{0};
  for (int axis = channel_axes + 1; axis < x.rank(); ++axis) layout.push_back(axis);
  for (int axis = 1; axis <= channel_axes; ++axis) layout.push_back(axis);
  x.graph->set_layout(x.id, std::move(layout));
  return x;
}

Value convolution_in_chunks(Graph& graph, const Node& node, i64 chunks, Multiplication multiplication) {
  ConvolutionSteps steps = node.get<ConvolutionSteps>();
  const Value filter{&graph, node.operands[1]};
  const Expr columns = floor_div(filter.size(0), steps.groups);
  const Expr channels = floor_div(filter.size(1), chunks);
  const Shape groups{steps.groups, chunks, columns};
  const Value cut = move_axis(with_axes_replaced(filter, 0, 2, {steps.groups, columns, chunks, channels}), 2, 1);
  steps.groups *= chunks;
  steps.multiplication = multiplication;
  const Value partial =
      ops::emit(graph, {.op = Op::Convolution,
                        .operands = {node.operands[0], with_axes_replaced(cut, 0, 3, {product(groups)}).id},
                        .attributes = steps});
  return with_pixels_outside(sum(with_axes_replaced(with_pixels_outside(partial, 1), 1, 2, groups), {2}), 3);
}

}  // namespace

Graph split_deep_products(Graph graph, const Target& target) {
  const DepthSplitter splitter(graph, target);
  std::map<NodeId, i64> splits;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const i64 chunks = is_dense_product(graph[id]) ? splitter.chunks_of(graph[id]) : 1; chunks > 1) {
      splits[id] = chunks;
    }
  }
  if (splits.empty()) return graph;
  return rewrite(graph, [&](Graph& result, Node node, NodeId original) {
    if (!splits.contains(original)) return result.add(std::move(node));
    const bool widens = is_half(result[node.operands[0]].type.dtype);
    const Value total = (node.op == Op::Dot ? dot_in_chunks : convolution_in_chunks)(
        result, node, splits.at(original), widens ? Multiplication::Widening : multiplication_of(node));
    // Also if the type stays: an update may take over the result's memory, which a view has not.
    const NodeId shaped = reshape(total, node.type.shape).id;
    return result.add({.op = Op::Cast, .operands = {shaped}, .type = node.type, .layout = node.layout});
  });
}

}  // namespace fusile::passes
