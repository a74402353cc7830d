#include "passes/order_updates.h"

#include <map>
#include <set>

#include "graph/dequantization.h"
#include "graph/rewriter.h"
#include "graph/views.h"

namespace fusile::passes {
namespace {

/// Emits the nodes in their old order, except that an update waits for its readers.
class Sequencer {
 public:
  explicit Sequencer(const Graph& graph)
      : graph_(graph),
        result_(with_inputs_of(graph)),
        dequantizes_(find_dequantization(graph)),
        users_(graph.size()),
        held_up_(graph.size()),
        missing_operands_(graph.size()),
        images_(graph.size(), kNotEmitted),
        first_images_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId operand : graph[id].operands) users_[operand].push_back(id);
      missing_operands_[id] = graph[id].operands.size();
      if (graph[id].operands.empty()) ready_.insert(id);
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (class_of(graph[id].op) == OpClass::Update) find_readers(id);
    }
  }

  Graph run() && {
    while (!ready_.empty() || !waiting_.empty()) {
      // With nothing else to do, the readers that an update still waits for depend on a waiting update.
      const bool is_stuck = ready_.empty();
      std::set<NodeId>& queue = is_stuck ? waiting_ : ready_;
      const NodeId id = queue.extract(queue.begin()).value();
      const auto hazard = hazards_.find(id);
      if (hazard == hazards_.end()) {
        finish(id, emit(id));
      } else if (is_stuck || hazard->second.readers_left == 0) {
        finish(id, emit_update(id, hazard->second));
      } else {
        waiting_.insert(id);
      }
    }
    add_outputs_of(graph_, result_, first_images_);
    return std::move(result_);
  }

 private:
  static constexpr NodeId kNotEmitted = -1;

  struct Hazard {
    /// The overwritten node, and what kernels compute as they read it: its views, widening casts and dequantization.
    std::set<NodeId> aliases;
    std::size_t readers_left = 0;
  };

  void find_readers(NodeId update) {
    Hazard& hazard = hazards_[update];
    hazard.aliases = {graph_[update].operands.front()};
    std::set<NodeId> readers;
    for (const NodeId alias : hazard.aliases) {  // Those that are added come later in the set.
      for (const NodeId user : users_[alias]) {
        if (user != update) readers.insert(user);
        const Node& node = graph_[user];
        if (is_view_of_one(node) || is_widening_cast(graph_, node) || dequantizes_[user]) hazard.aliases.insert(user);
      }
    }
    for (const NodeId reader : readers) held_up_[reader].push_back(update);
    hazard.readers_left = readers.size();
  }

  [[nodiscard]] Node with_new_operands(NodeId id) const {
    Node node = graph_[id];
    for (NodeId& operand : node.operands) operand = images_[operand];
    return node;
  }

  NodeId emit(NodeId id) {
    if (const auto* input = std::get_if<InputPosition>(&graph_[id].attributes)) {
      return result_.inputs()[input->position].node;
    }
    return result_.add(with_new_operands(id));
  }

  NodeId emit_update(NodeId id, const Hazard& hazard) {
    Node update = with_new_operands(id);
    const auto copy_of = [&](NodeId image) {
      return result_.add({.op = Op::Copy, .operands = {image}, .origin = update.origin});
    };
    for (std::size_t position = 1; position < update.operands.size(); ++position) {
      NodeId& operand = update.operands[position];
      if (hazard.aliases.contains(graph_[id].operands[position])) operand = copy_of(operand);
    }
    if (hazard.readers_left != 0) {
      for (const NodeId alias : hazard.aliases) {
        if (images_[alias] == kNotEmitted) continue;
        images_[alias] = alias == *hazard.aliases.begin() ? copy_of(images_[alias]) : emit(alias);
      }
    }
    return result_.add(std::move(update));
  }

  void finish(NodeId id, NodeId image) {
    images_[id] = first_images_[id] = image;
    for (const NodeId user : users_[id]) {
      if (--missing_operands_[user] == 0) ready_.insert(user);
    }
    for (const NodeId update : held_up_[id]) {
      if (--hazards_[update].readers_left == 0 && waiting_.erase(update) != 0) ready_.insert(update);
    }
  }

  const Graph& graph_;
  Graph result_;
  std::vector<bool> dequantizes_;
  std::vector<std::vector<NodeId>> users_;
  /// For each node, the updates that it is a reader for.
  std::vector<std::vector<NodeId>> held_up_;
  std::map<NodeId, Hazard> hazards_;
  std::vector<std::size_t> missing_operands_;
  /// What stands for each node now, and what did before any copy took its place.
  std::vector<NodeId> images_;
  std::vector<NodeId> first_images_;
  std::set<NodeId> ready_;
  std::set<NodeId> waiting_;
};

}  // namespace

Graph order_updates(const Graph& graph) { return Sequencer(graph).run(); }

}  // namespace fusile::passes
