#include "passes/legalize/offer_operand_copies.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "graph/dequantization.h"
#include "graph/folds.h"
#include "graph/narrow_groups.h"
#include "graph/rewriter.h"
#include "graph/views.h"
#include "graph/weight_gradient.h"
#include "ops/views.h"
#include "passes/assign_layouts.h"
#include "passes/legalize/product_shapes.h"
#include "support/arithmetic.h"

namespace fusile::passes {
namespace {

constexpr i64 kBytesOfVector = 16;
// In elements: the least that an asynchronous copy of 16-bit floats moves.
constexpr i64 kShortestVector = 2;
// With fewer rows or columns, a product is a GEMV or a reduction, whose threads follow any layout.
constexpr i64 kNarrowestCopiedSide = 16;
// With less depth, a product takes its time to store the result.
constexpr i64 kShallowestTransposedCopy = 128;
// What one block of a chain holds.
constexpr i64 kWidestChainedResult = 256;

struct OperandCopy {
  Layout layout;
  /// Of its innermost axis.
  i64 padding = 0;
};

/// How an operand lies in memory.
struct StoredOperand {
  /// From the operand down to the node that is stored.
  std::vector<NodeId> views;
  /// Empty if the views have scrambled it.
  Layout layout;
};

i64 elements_of_vector(const Type& type) { return kBytesOfVector / static_cast<i64>(bytes_of(type.dtype)); }

/// Or -1.
int innermost_long_axis(const Layout& layout, const Shape& shape) {
  for (const int axis : layout | std::views::reverse) {
    if (shape[axis] != 1) return axis;
  }
  return -1;
}

class CopyFinder {
 public:
  CopyFinder(const Graph& graph, const Target& target)
      : graph_(graph), target_(target), is_computed_(follows_inputs(graph)), dequantizes_(find_dequantization(graph)) {}

  /// By the node that is copied.
  std::map<NodeId, OperandCopy> find() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (!is_dense_product(node) || on_chip_origin(node) != nullptr) continue;
      for (const int side : {0, 1}) {
        const NodeId operand = node.operands[side];
        // Constants are packed.
        if (!is_float(graph_[operand].type.dtype) || !is_computed_[operand] || dequantizes_[operand]) continue;
        node.op == Op::Dot ? consider_matrix(node, side) : consider_image(node, side);
      }
    }
    return std::move(copies_);
  }

 private:
  [[nodiscard]] bool pads_channels(const Node& node) const {
    return node.op == Op::Pad && node.type.rank() > 2 &&
           !std::ranges::equal(std::span(node.type.shape).first(2),
                               std::span(graph_[node.operands[0]].type.shape).first(2));
  }

  [[nodiscard]] Layout layout_of(NodeId stored) const {
    Layout layout = copies_.contains(stored) ? copies_.at(stored).layout : graph_[stored].layout;
    if (!layout.empty()) return layout;
    layout.resize(graph_[stored].type.shape.size());
    std::iota(layout.begin(), layout.end(), 0);
    return layout;
  }

  [[nodiscard]] StoredOperand trace(NodeId operand) const {
    StoredOperand stored{.views = {operand}};
    for (NodeId id = operand; is_view_of_one(graph_[id]) || is_widening_cast(graph_, graph_[id]);) {
      stored.views.push_back(id = graph_[id].operands.front());
    }
    stored.layout = layout_of(stored.views.back());
    for (std::size_t n = stored.views.size() - 1; n > 0; --n) {
      stored.layout =
          carry_layout(graph_, stored.layout, graph_[stored.views[n - 1]], stored.views[n], Direction::ToResult);
    }
    return stored;
  }

  /// The first wish for a tensor decides. False if no layout of it shows as `layout` through the views.
  bool offer(const StoredOperand& stored, Layout layout) {
    for (std::size_t n = 1; n < stored.views.size(); ++n) {
      layout = carry_layout(graph_, layout, graph_[stored.views[n - 1]], stored.views[n], Direction::ToOperand);
    }
    if (layout.empty()) return false;
    copies_.try_emplace(stored.views.back(), OperandCopy{std::move(layout)});
    return true;
  }

  /// wgmma transposes only 16-bit elements.
  [[nodiscard]] bool needs_depth_innermost(const Node& product) const {
    return target_.has_tma_and_wgmma && multiplication_of(product) == Multiplication::TFloat32;
  }

  /// An image, or a filter.
  void consider_image(const Node& convolution, int side) {
    const NodeId operand = convolution.operands[side];
    const Node& node = graph_[operand];
    const Shape& filter = graph_[convolution.operands[1]].type.shape;
    const ProductShape shape = shape_of_product(graph_, convolution);
    // As for the weights of a depthwise convolution: its vectors lie along the groups.
    if ((shape.columns == 1 && shape.batch != 1) || (side == 1 && has_narrow_groups(graph_, convolution, target_)))
      return;
    const Shape in_group{side == 0 ? node.type.shape[0] : shape.columns, filter[1]};
    const int channels = is_weight_gradient(graph_, convolution) ? 0 : 1;
    if (!exact_div(in_group[channels], kShortestVector)) return;
    Layout wanted(node.type.shape.size());
    std::iota(wanted.begin(), wanted.end(), 0);
    std::rotate(wanted.begin() + channels, wanted.begin() + channels + 1, wanted.end());
    // The planner prices a copy of an operand with further channels anyway.
    if (pads_channels(node) && channels == 1 && node.layout == wanted) return;
    const StoredOperand itself{.views = {operand}};
    const bool pads_groups = side == 0 && node.op == Op::Reshape && graph_[node.operands.front()].op == Op::Pad;
    if (pads_channels(node) || pads_groups) {
      offer(itself, wanted);
      return;
    }
    const StoredOperand stored = trace(operand);
    const int innermost = innermost_long_axis(stored.layout, node.type.shape);
    const bool runs_along_columns = side == 1 && innermost == 0 && !needs_depth_innermost(convolution) &&
                                    exact_div(in_group[0], elements_of_vector(node.type));
    if (innermost == channels || runs_along_columns) return;
    // Views that scramble an image mostly keep its channels together. Those of a transposed convolution's filter do
    // not.
    if ((innermost < 0 || !offer(stored, wanted)) && side == 1) offer(itself, wanted);
  }

  void consider_matrix(const Node& dot, int side) {
    const auto& axes = dot.get<DotAxes>();
    const std::vector<int>& batch = side == 0 ? axes.left_batch : axes.right_batch;
    const std::vector<int>& depth = side == 0 ? axes.left_contracted : axes.right_contracted;
    const Type& type = graph_[dot.operands[side]].type;
    const ProductShape shape = shape_of_product(graph_, dot);
    if (std::min({shape.rows.bounds().max, shape.columns.bounds().max, shape.depth.bounds().max}) <
        kNarrowestCopiedSide)
      return;
    const StoredOperand stored = trace(dot.operands[side]);
    const int innermost = innermost_long_axis(stored.layout, type.shape);
    if (innermost < 0) return;
    if (std::ranges::count(batch, innermost) > 0) {
      Layout wanted = stored.layout;
      std::ranges::stable_partition(wanted, [&](int axis) { return std::ranges::count(batch, axis) > 0; });
      offer(stored, std::move(wanted));
      return;
    }
    // What a batch computes, or a narrow product reads, may be scores, which a copy would keep from staying on chip.
    const bool may_be_chained =
        graph_[stored.views.back()].op != Op::Input &&
        (shape.batch != 1 || (side == 0 ? shape.columns : shape.rows).bounds().max <= kWidestChainedResult);
    const bool is_tf32 = needs_depth_innermost(dot);
    if (!target_.has_tma_and_wgmma || (!is_half(type.dtype) && !is_tf32) || may_be_chained) return;
    const Expr& outer = side == 0 ? shape.rows : shape.columns;
    const bool is_along_depth = std::ranges::count(depth, innermost) > 0;
    if (!is_along_depth && is_tf32 && shape.depth.bounds().max >= kShallowestTransposedCopy) {
      Layout wanted = stored.layout;
      std::ranges::stable_partition(wanted, [&](int axis) { return std::ranges::count(depth, axis) == 0; });
      offer(stored, std::move(wanted));
      return;
    }
    // TMA needs aligned lines, of any length.
    const Expr& line = is_along_depth ? shape.depth : outer;
    if (line == type.shape[innermost]) offer_aligned(stored.views.back(), line);
  }

  void offer_aligned(NodeId id, const Expr& line) {
    const Type& type = graph_[id].type;
    const Layout layout = layout_of(id);
    const i64 length = line.as_constant().value_or(0);
    const i64 padding = round_up(length, elements_of_vector(type)) - length;
    if (padding > 0 && type.shape[layout.back()] == line) copies_.try_emplace(id, OperandCopy{layout, padding});
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<bool> is_computed_;
  std::vector<bool> dequantizes_;
  std::map<NodeId, OperandCopy> copies_;
};

/// Returns a view with the shape of `x`.
NodeId add_copy(ops::Value x, const OperandCopy& copy) {
  const int innermost = copy.layout.back();
  std::vector<ops::Padding> padding(x.rank() - innermost);
  padding.front().high = copy.padding;
  const NodeId padded = copy.padding > 0 ? pad(x, padding, scalar_like(x, 0)).id : x.id;
  const Layout layout = std::ranges::is_sorted(copy.layout) ? Layout() : copy.layout;
  const NodeId copied = x.graph->add({.op = Op::Copy, .operands = {padded}, .layout = layout});
  return ops::narrow({x.graph, copied}, innermost, 0, x.size(innermost)).id;
}

}  // namespace

Graph offer_operand_copies(Graph graph, const Target& target) {
  const std::map<NodeId, OperandCopy> copies = CopyFinder(graph, target).find();
  if (copies.empty()) return graph;
  std::map<NodeId, NodeId> made;
  return rewrite(graph, [&](Graph& result, Node node, NodeId original) {
    // All that can read the copy do, so that the original need not be stored.
    const bool needs_original =
        class_of(node.op) == OpClass::Update || is_part_of_fold(node) || on_chip_origin(node) != nullptr;
    for (std::size_t position = 0; position < node.operands.size() && !needs_original; ++position) {
      const NodeId source = graph[original].operands[position];
      if (!copies.contains(source)) continue;
      if (!made.contains(source)) made[source] = add_copy({&result, node.operands[position]}, copies.at(source));
      node.operands[position] = made[source];
    }
    return result.add(std::move(node));
  });
}

}  // namespace fusile::passes
