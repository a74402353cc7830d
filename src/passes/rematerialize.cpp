#include "passes/rematerialize.h"

#include <algorithm>
#include <limits>
#include <map>

#include "graph/backward_pass.h"
#include "graph/rewriter.h"
#include "graph/views.h"
#include "passes/repeated_nodes.h"
#include "support/min_cut.h"

namespace fusile::passes {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

class Chooser {
 public:
  Chooser(const Graph& graph, const std::vector<bool>& is_backward, const Target& target)
      : graph_(graph),
        is_backward_(is_backward),
        target_(target),
        sizes_(graph.sizes().typical_values()),
        must_be_saved_(compared_exactly(graph)),
        is_stored_anyway_(graph.size()) {
    const std::vector<int> uses = count_uses(graph);
    for (const NamedNode& output : graph.outputs()) is_stored_anyway_[output.node] = true;
    for (NodeId id = graph.size(); id-- > 0;) {
      const Node& node = graph[id];
      // A product reads each element many times, and a row's statistics come before its other readers.
      const bool multiplies = class_of(node.op) == OpClass::Contraction;
      for (const NodeId operand : node.operands) {
        if (multiplies || (is_view_of_one(node) && must_be_saved_[id])) must_be_saved_[operand] = true;
        if (!is_backward[id] && node.op == Op::Reduce && uses[operand] > 1) is_stored_anyway_[operand] = true;
        if (is_view_of_one(node) && is_stored_anyway_[id]) is_stored_anyway_[operand] = true;
      }
    }
  }

  /// A node is two vertices: its computation and its value. To cut between them saves the value.
  [[nodiscard]] std::vector<bool> recomputed() const {
    const int source = 2 * graph_.size();
    const int sink = source + 1;
    FlowNetwork network(sink + 1);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const NodeId operand : graph_[id].operands) {
        if (!is_backward_[operand]) network.add_edge((2 * operand) + 1, is_backward_[id] ? sink : 2 * id, kNever);
      }
      if (is_backward_[id]) continue;
      network.add_edge(source, 2 * id, recomputing_us(id));
      network.add_edge(2 * id, (2 * id) + 1, saving_us(id));
    }
    const std::vector<bool> sink_side = std::move(network).sink_side(source, sink);
    std::vector<bool> chosen(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) chosen[id] = sink_side[2 * static_cast<std::size_t>(id)];
    return chosen;
  }

 private:
  [[nodiscard]] double elements_of(const Node& node) const {
    return static_cast<double>(evaluate(product(node.type.shape), sizes_));
  }

  [[nodiscard]] double saving_us(NodeId id) const {
    const Node& node = graph_[id];
    if (is_view_of_one(node)) return kNever;
    if (node.op == Op::Iota) return 0;
    const double passes = is_stored_anyway_[id] || must_be_saved_[id] || node.operands.empty() ? 1 : 2;
    return passes * elements_of(node) * static_cast<double>(bytes_of(node.type.dtype)) / target_.memory_bytes_per_us;
  }

  [[nodiscard]] double recomputing_us(NodeId id) const {
    const Node& node = graph_[id];
    if (is_view_of_one(node)) return 0;
    if (class_of(node.op) != OpClass::Elementwise || node.op == Op::Copy || must_be_saved_[id]) return kNever;
    const double instructions = std::max(primitive(node.op).cost, 1) * (bits_of(node.type.dtype) > 32 ? 2 : 1);
    return elements_of(node) * instructions / (target_.lanes * target_.workers * target_.instructions_per_us);
  }

  const Graph& graph_;
  const std::vector<bool>& is_backward_;
  const Target& target_;
  std::vector<i64> sizes_;
  std::vector<bool> must_be_saved_;
  std::vector<bool> is_stored_anyway_;
};

class Repeater {
 public:
  Repeater(const Graph& graph, const std::vector<bool>& is_backward, std::vector<bool> is_recomputed)
      : graph_(graph), is_backward_(is_backward), is_recomputed_(std::move(is_recomputed)), images_(graph.size()) {
    for (NodeId position = 0; position < std::ssize(graph.inputs()); ++position) {
      images_[graph.inputs()[position].node] = position;
    }
  }

  NodeId add(Graph& target, Node node, NodeId original) {
    if (is_backward_[original]) {
      repeat_for(target, original);
      node.operands = backward_operands(original);
    }
    return images_[original] =
               is_recomputed_[original] ? add_repeated(target, std::move(node)) : target.add(std::move(node));
  }

 private:
  [[nodiscard]] std::vector<NodeId> backward_operands(NodeId user) const {
    std::vector<NodeId> operands = graph_[user].operands;
    for (NodeId& operand : operands) operand = is_recomputed_[operand] ? repetitions_.at(operand) : images_[operand];
    return operands;
  }

  /// A repetition comes right before its first reader. A chain of them may be longer than the stack is deep.
  void repeat_for(Graph& target, NodeId user) {
    std::vector<NodeId> pending(graph_[user].operands.rbegin(), graph_[user].operands.rend());
    const auto is_missing = [&](NodeId id) { return is_recomputed_[id] && !repetitions_.contains(id); };
    while (!pending.empty()) {
      const NodeId id = pending.back();
      const std::vector<NodeId>& operands = graph_[id].operands;
      if (!is_missing(id)) {
        pending.pop_back();
      } else if (std::ranges::any_of(operands, is_missing)) {
        pending.insert(pending.end(), operands.rbegin(), operands.rend());
      } else {
        Node node = graph_[id];
        node.operands = backward_operands(id);
        repetitions_[id] = add_repeated(target, std::move(node));
      }
    }
  }

  const Graph& graph_;
  const std::vector<bool>& is_backward_;
  std::vector<bool> is_recomputed_;
  std::vector<NodeId> images_;
  std::map<NodeId, NodeId> repetitions_;
};

}  // namespace

Graph rematerialize(Graph graph, const Target& target) {
  const std::vector<bool> is_backward = in_backward_pass(graph);
  // Without a product between them, the two passes fuse, and nothing need be saved.
  if (turning_point(graph, is_backward) == graph.size()) return graph;
  Repeater repeater(graph, is_backward, Chooser(graph, is_backward, target).recomputed());
  return rewrite(graph, std::bind_front(&Repeater::add, &repeater));
}

}  // namespace fusile::passes
