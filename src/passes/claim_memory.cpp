#include "passes/claim_memory.h"

#include <map>

#include "graph/rewriter.h"

namespace fusile::passes {
namespace {

/// All of `value`, written over `destination`.
NodeId overwrite(Graph& graph, NodeId destination, NodeId value) {
  const int rank = graph[destination].type.rank();
  const Strided whole{.starts = Shape(rank, 0), .steps = std::vector<i64>(rank, 1)};
  return graph.add({.op = Op::SetSlice, .operands = {destination, value}, .attributes = whole});
}

class Claims {
 public:
  explicit Claims(const Graph& graph) : graph_(graph), heirs_(graph.size(), kNobody) {
    for (const NamedNode& output : graph.outputs()) heirs_[output.node] = kCaller;
    // The donated outputs choose first: only they can be spared every copy.
    for (std::size_t output = 0; output < graph.outputs().size(); ++output) {
      const std::optional<int> donor = graph.donor(output);
      if (!donor) continue;
      NodeId first = graph.outputs()[output].node;
      while (inherit_from_update(first)) first = base_of(first);
      if (is_update(first) && base_of(first) == graph.inputs()[*donor].node) {
        heirs_[base_of(first)] = first;
      } else {
        donors_[first] = *donor;
      }
    }
    for (NodeId id = 0; id < graph.size(); ++id) inherit_from_update(id);
  }

  NodeId add(Graph& target, Node node, NodeId original) const {
    const auto donor = donors_.find(original);
    if (is_update(original) && heirs_[base_of(original)] != original) {
      NodeId& base = node.operands.front();
      base = donor != donors_.end() ? overwrite(target, target.inputs()[donor->second].node, base)
                                    : target.add({.op = Op::Copy, .operands = {base}});
    }
    return target.add(std::move(node));
  }

  /// The node to give as an output in place of `image`, which stands for `original`.
  NodeId output(Graph& target, NodeId image, NodeId original) const {
    const auto donor = donors_.find(original);
    if (donor == donors_.end() || is_update(original)) return image;
    target.set_origin(graph_[original].origin);
    return overwrite(target, target.inputs()[donor->second].node, image);
  }

 private:
  static constexpr NodeId kNobody = -1;
  static constexpr NodeId kCaller = -2;

  [[nodiscard]] bool is_update(NodeId id) const { return class_of(graph_[id].op) == OpClass::Update; }
  [[nodiscard]] NodeId base_of(NodeId update) const { return graph_[update].operands.front(); }

  bool inherit_from_update(NodeId id) {
    if (!is_update(id) || !is_update(base_of(id)) || heirs_[base_of(id)] != kNobody) return false;
    heirs_[base_of(id)] = id;
    return true;
  }

  const Graph& graph_;
  /// Who takes over each node's memory.
  std::vector<NodeId> heirs_;
  /// The donor, for the first node of each chain that must be moved into it.
  std::map<NodeId, int> donors_;
};

}  // namespace

Graph claim_memory(const Graph& graph) {
  const Claims claims(graph);
  Graph result = with_inputs_of(graph);
  const std::vector<NodeId> images = rewrite_nodes(graph, result, [&](Graph& target, Node node, NodeId original) {
    return claims.add(target, std::move(node), original);
  });
  for (std::size_t position = 0; position < graph.outputs().size(); ++position) {
    const auto& [name, node] = graph.outputs()[position];
    result.add_output(name, claims.output(result, images[node], node), graph.donor(position));
  }
  return result;
}

}  // namespace fusile::passes
