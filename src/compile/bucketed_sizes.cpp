#include "compile/bucketed_sizes.h"

#include <span>

namespace fusile {
namespace {

bool adds_a_part(const Graph& graph, const Node& node) {
  if (node.op == Op::Concat) return true;
  return class_of(node.op) == OpClass::Update &&
         product(graph[node.operands[1]].type.shape) != product(node.type.shape);
}

/// The last node that adds a part, if `output` is an input with parts added.
const Node* last_addition(const Graph& graph, NodeId output) {
  const Node* last = nullptr;
  const Node* node = &graph[output];
  for (; !node->operands.empty(); node = &graph[node->operands.front()]) {
    if (adds_a_part(graph, *node)) {
      if (last == nullptr) last = node;
    } else if (const OpClass kind = class_of(node->op);
               kind != OpClass::View && (kind != OpClass::Elementwise || node->operands.size() > 1)) {
      return nullptr;
    }
  }
  return node->op == Op::Input ? last : nullptr;
}

/// A part may itself be the whole cache, on its way into a buffer.
void note_sizes_of_parts(const Graph& graph, const Node& addition, std::set<const Node*>& seen, std::set<int>& ids) {
  if (!seen.insert(&addition).second) return;
  for (const NodeId part : std::span(addition.operands).subspan(1)) {
    if (const Node* inner = last_addition(graph, part)) {
      note_sizes_of_parts(graph, *inner, seen, ids);
      continue;
    }
    for_each_atom(product(graph[part].type.shape), [&](const Atom& atom) {
      if (atom.kind == AtomKind::Size) ids.insert(atom.id);
    });
  }
}

}  // namespace

std::set<int> bucketed_sizes(const Graph& graph, std::size_t symbols) {
  std::set<int> ids;
  std::set<const Node*> seen;
  bool has_cache = false;
  for (const NamedNode& output : graph.outputs()) {
    const Node* addition = last_addition(graph, output.node);
    if (addition == nullptr) continue;
    has_cache = true;
    note_sizes_of_parts(graph, *addition, seen, ids);
  }
  for (std::size_t id = 0; id < symbols && !has_cache; ++id) ids.insert(static_cast<int>(id));
  return ids;
}

}  // namespace fusile
