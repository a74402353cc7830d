#include "passes/eliminate_common_subexpressions.h"

#include <algorithm>
#include <unordered_map>

#include "graph/operation_hash.h"
#include "graph/rewriter.h"
#include "support/hash.h"

namespace fusile::passes {
namespace {

std::vector<NodeId> canonical_operands(const Node& node) {
  std::vector<NodeId> operands = node.operands;
  if (primitive(node.op).commutes) std::ranges::sort(operands);
  return operands;
}

std::uint64_t hash_of(const Node& node) {
  std::uint64_t hash = hash_of_operation(node);
  for (const NodeId operand : canonical_operands(node)) hash = mix(hash, operand);
  return hash;
}

bool compute_the_same(const Node& a, const Node& b) {
  return a.op == b.op && a.type == b.type && a.attributes == b.attributes && on_chip_origin(a) == on_chip_origin(b) &&
         canonical_operands(a) == canonical_operands(b);
}

}  // namespace

Graph eliminate_common_subexpressions(const Graph& graph) {
  std::unordered_map<std::uint64_t, std::vector<NodeId>> nodes_by_hash;
  return rewrite(graph, [&](Graph& target, Node node, NodeId) {
    std::vector<NodeId>& candidates = nodes_by_hash[hash_of(node)];
    for (const NodeId candidate : candidates) {
      if (compute_the_same(target[candidate], node)) return candidate;
    }
    return candidates.emplace_back(target.add(std::move(node)));
  });
}

}  // namespace fusile::passes
