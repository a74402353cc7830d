#include "passes/assign_layouts.h"
#include "graph/folds.h"

#include <algorithm>
#include <numeric>

namespace fusile::passes {
namespace {

// With fewer axes, the same permutation is as likely to be that of a product's operand.
constexpr int kLeastRankOfImage = 4;

Layout channels_last(int rank) {
  Layout layout(rank);
  std::iota(layout.begin(), layout.end(), 0);
  std::rotate(layout.begin() + 1, layout.begin() + 2, layout.end());
  return layout;
}

/// The axes whose size is not 1, each with the product of the sizes up to and including its own.
struct LongAxes {
  explicit LongAxes(const Shape& shape) {
    Expr count = 1;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 1) continue;
      axes.push_back(axis);
      counts.push_back(count = count * shape[axis]);
    }
  }

  std::vector<int> axes;
  std::vector<Expr> counts;
};

/// The layout of shape `to` that leaves every element where `layout` of shape `from` has it. There is none if the
/// reshape merges axes that are not neighbours in memory.
Layout through_reshape(const Layout& layout, const Shape& from, const Shape& to) {
  if (product(from) == 0) return {};
  Layout order = layout;
  std::erase_if(order, [&](int axis) { return from[axis] == 1; });
  const LongAxes source(from);
  const LongAxes result(to);

  // Runs of axes that hold the same elements on both sides take the same place in memory.
  std::vector<i64> places(to.size(), -1);
  auto run = source.axes.begin();
  i64 placed = 0;
  for (std::size_t last = 0; last < source.axes.size(); ++last) {
    const auto match = std::ranges::find(result.counts, source.counts[last]);
    if (match == result.counts.end()) continue;
    const auto run_end = source.axes.begin() + last + 1;
    const auto in_memory = std::search(order.begin(), order.end(), run, run_end);
    if (in_memory == order.end()) return {};
    for (; placed <= match - result.counts.begin(); ++placed) places[result.axes[placed]] = in_memory - order.begin();
    run = run_end;
  }
  if (placed != std::ssize(result.axes)) return {};
  Layout reshaped(to.size());
  std::iota(reshaped.begin(), reshaped.end(), 0);
  std::ranges::stable_sort(reshaped, {}, [&](int axis) { return places[axis]; });
  return reshaped;
}

bool keeps_rows(const Layout& layout) { return !layout.empty() && layout.back() + 1 == std::ssize(layout); }

class LayoutPlanner {
 public:
  explicit LayoutPlanner(const Graph& graph)
      : graph_(graph), layouts_(graph.size()), is_computed_(follows_inputs(graph)) {}

  std::vector<Layout> plan() && {
    flow_forward();
    flow_backward();
    flow_forward();
    follow_images_in_memory();
    flow_forward();
    for (const NamedNode& output : graph_.outputs()) layouts_[output.node].clear();
    // A chain of updates shares one tensor, which may be the caller's.
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (class_of(graph_[id].op) == OpClass::Update) layouts_[id] = layouts_[graph_[id].operands.front()] = {};
      if (graph_[id].op == Op::Sort) layouts_[id].clear();  // Its rows are sorted where they lie.
      if (!is_part_of_fold(graph_[id])) continue;
      layouts_[id].clear();
      for (const NodeId operand : graph_[id].operands) layouts_[operand].clear();
    }
    for (Layout& layout : layouts_) {
      if (std::ranges::is_sorted(layout)) layout.clear();
    }
    return std::move(layouts_);
  }

 private:
  /// The first preference that reaches a value decides. A matrix product's tiles are rows, which must stay whole.
  void prefer(NodeId id, Layout layout) {
    const bool is_matrix_product = std::holds_alternative<DotAxes>(graph_[id].attributes);
    if (!is_computed_[id] || graph_[id].op == Op::Input || !layouts_[id].empty() ||
        (is_matrix_product && !keeps_rows(layout)))
      return;
    layouts_[id] = std::move(layout);
  }

  /// As where attention's heads are joined. Written in the new order, the value needs no indexing to be read.
  [[nodiscard]] bool reorders_rows(const Node& node) const {
    if (node.op != Op::Reshape) return false;
    const Node& source = graph_[node.operands.front()];
    return source.op == Op::Transpose && keeps_rows(source.get<Permutation>().axes);
  }

  [[nodiscard]] const Node& behind_reshapes(NodeId id) const {
    while (graph_[id].op == Op::Reshape || graph_[id].op == Op::Cast) id = graph_[id].operands.front();
    return graph_[id];
  }

  /// The transpose that `node` reorders rows with, or that it repeats a table's entries through, as attention does its
  /// relative position bias. Those are written once, and read many times.
  [[nodiscard]] const Node* transpose_to_absorb(const Node& node) const {
    if (reorders_rows(node)) return layouts_[node.operands.front()].empty() ? &graph_[node.operands.front()] : nullptr;
    if (node.op != Op::Broadcast) return nullptr;
    const Node& source = behind_reshapes(node.operands.front());
    return source.op == Op::Transpose && behind_reshapes(source.operands.front()).op == Op::Gather ? &source : nullptr;
  }

  /// A depthwise convolution of an input, which has a plane for each channel. Its result is best written so too.
  [[nodiscard]] bool filters_planes(const Node& convolution) const {
    const Node& image = graph_[convolution.operands[0]];
    return graph_[convolution.operands[1]].type.shape[1] == 1 && image.type.shape[1] != 1 &&
           (image.op == Op::Pad ? graph_[image.operands[0]] : image).op == Op::Input;
  }

  void flow_forward() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (node.op == Op::Convolution && !filters_planes(node)) prefer(id, channels_last(node.type.rank()));
      for (const NodeId operand : node.operands) {
        prefer(id, carry_layout(graph_, layouts_[operand], node, operand, Direction::ToResult));
      }
    }
  }

  /// An image that arrives channels-last, as those that a backward pass is given do, stays so.
  void follow_images_in_memory() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (node.op != Op::Transpose || node.type.rank() < kLeastRankOfImage || !layouts_[node.operands.front()].empty())
        continue;
      const Layout layout = channels_last(node.type.rank());
      const std::vector<int>& axes = node.get<Permutation>().axes;
      if (std::ranges::is_sorted(layout, {}, [&](int axis) { return axes[axis]; })) prefer(id, layout);
    }
  }

  void flow_backward() {
    std::vector<bool> passes_wish_on(graph_.size());
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      if (node.op == Op::Convolution) {
        prefer(node.operands.front(), channels_last(node.type.rank()));
        passes_wish_on[node.operands.front()] = true;
      } else if (const Node* transpose = transpose_to_absorb(node)) {
        prefer(transpose->operands.front(), transpose->get<Permutation>().axes);
        passes_wish_on[transpose->operands.front()] = true;
      } else if (passes_wish_on[id] && !layouts_[id].empty()) {
        for (const NodeId operand : node.operands) {
          prefer(operand, carry_layout(graph_, layouts_[id], node, operand, Direction::ToOperand));
          passes_wish_on[operand] = true;
        }
      }
    }
  }

  const Graph& graph_;
  std::vector<Layout> layouts_;
  /// Not from constants and sizes alone.
  std::vector<bool> is_computed_;
};

}  // namespace

Layout carry_layout(const Graph& graph, Layout layout, const Node& node, NodeId operand, Direction direction) {
  const Type& source = graph[operand].type;
  if (layout.empty()) return {};
  if (node.op == Op::Reshape) {
    return direction == Direction::ToResult ? through_reshape(layout, source.shape, node.type.shape)
                                            : through_reshape(layout, node.type.shape, source.shape);
  }
  const OpClass kind = class_of(node.op);
  if (source.rank() != node.type.rank() || kind == OpClass::Contraction || kind == OpClass::Update) return {};
  if (node.op == Op::Broadcast || (node.op == Op::Gather && operand != node.operands.front())) return {};
  if (node.op == Op::Transpose) {
    const std::vector<int>& axes = node.get<Permutation>().axes;
    for (int& axis : layout) {
      axis = direction == Direction::ToOperand ? axes[axis] : std::ranges::find(axes, axis) - axes.begin();
    }
  }
  return layout;
}

std::vector<bool> follows_inputs(const Graph& graph) {
  std::vector<bool> follows(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    follows[id] = graph[id].op == Op::Input ||
                  std::ranges::any_of(graph[id].operands, [&](NodeId operand) { return follows[operand]; });
  }
  return follows;
}

Graph assign_layouts(const Graph& graph) {
  std::vector<Layout> layouts = LayoutPlanner(graph).plan();
  Graph result = graph;
  for (NodeId id = 0; id < graph.size(); ++id) result.set_layout(id, std::move(layouts[id]));
  return result;
}

}  // namespace fusile::passes
