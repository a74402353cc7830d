#include "passes/eliminate_common_subexpressions.h"

#include <algorithm>
#include <unordered_map>

#include "graph/rewriter.h"
#include "support/hash.h"

namespace fusile::passes {
namespace {

std::vector<NodeId> canonical_operands(const Node& node) {
  std::vector<NodeId> operands = node.operands;
  if (primitive(node.op).commutes) std::ranges::sort(operands);
  return operands;
}

/// Leaves out the lists of axes and steps, in which few nodes with the same operands differ.
std::uint64_t hash_of(const Node& node) {
  std::uint64_t hash = mix(static_cast<std::uint64_t>(node.op), static_cast<std::uint64_t>(node.type.dtype));
  for (const NodeId operand : canonical_operands(node)) hash = mix(hash, operand);
  map_sizes(node, [&](const Expr& size) {
    hash = mix(hash, size.hash());
    return size;
  });
  if (const auto* literal = std::get_if<Literal>(&node.attributes)) {
    const Array& array = literal->array;
    hash =
        mix(hash, literal->is_small() ? digest_of(array.data(), array.bytes()).low : std::hash<void*>()(array.data()));
  }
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
