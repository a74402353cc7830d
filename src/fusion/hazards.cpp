#include "fusion/hazards.h"

#include <algorithm>

#include "graph/folds.h"
#include "graph/views.h"
#include "nest/axis_roles.h"
#include "nest/nest_builder.h"

#include "graph/filling.h"

namespace fusile {
namespace {

/// Whether the term `load` is read outside any loop, in the step in which `store` then writes that element. Other
/// stores of the step may share the value, as an optimizer's do, if it is read before `store` is made.
bool is_read_for(const Nest& nest, TermId load, const Store& store) {
  if (nest.terms[load].index != store.offset) return false;
  const bool is_read_first = needed_terms(nest, terms_of(nest, store))[load];
  std::vector<TermId> others;
  for (const Store& other : nest.stores) {
    const bool shares = &other == &store || (is_read_first && other.axes == store.axes);
    if (!shares) std::ranges::copy(terms_of(nest, other), std::back_inserter(others));
  }
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    if (nest.terms[id].is_loop()) others.push_back(id);
  }
  return !needed_terms(nest, others)[load];
}

bool reads_safely(const Graph& graph, const Nest& nest, TermId load) {
  return std::ranges::any_of(nest.stores, [&](const Store& store) {
    // A scatter may write one element twice.
    const Node& node = graph[store.tensor];
    return node.op == Op::SetSlice && node.operands.front() == nest.terms[load].tensor &&
           is_read_for(nest, load, store);
  });
}

}  // namespace

std::optional<Refusal> hazard_among_nodes(const PlanningContext& context, const Group& group) {
  const auto is_member = [&](NodeId node) { return std::ranges::binary_search(group.nodes, node); };
  if (std::ranges::any_of(group.overwritten, is_member)) return Refusal::UpdatesInPlace;
  for (const NodeId node : group.nodes) {
    if (is_part_of_fold(context.graph[node])) return Refusal::Folds;
    const auto follows_fill = [&](NodeId source) {
      return is_being_filled(context.graph, node) && context.graph[node].operands.front() == source;
    };
    for (const NodeId source : context.placements[node].sources) {
      const Op op = context.graph[source].op;
      if (op == Op::Sort && is_member(source)) return Refusal::Sorts;
      if (op == Op::Scan && is_member(source)) return Refusal::Scans;
      if (class_of(op) == OpClass::Update && is_member(source) && !follows_fill(source)) return Refusal::UpdatesInPlace;
    }
  }
  return std::nullopt;
}

bool recomputes_pooled(const PlanningContext& context, std::span<const NodeId> nodes,
                       const std::vector<bool>& is_compared) {
  const auto is_searched = [&](NodeId id) { return context.graph[id].op == Op::WindowReduce && is_compared[id]; };
  std::vector<NodeId> readers;
  for (const NodeId id : nodes) {
    const bool searches =
        context.graph[id].op == Op::Equal && std::ranges::any_of(context.placements[id].sources, is_searched);
    if (searches || is_searched(id)) readers.push_back(id);
  }
  while (!readers.empty()) {
    const NodeId reader = readers.back();
    readers.pop_back();
    for (const NodeId source : context.placements[reader].sources) {
      if (!std::ranges::binary_search(nodes, source) || is_searched(source)) continue;
      if (!is_view_of_one(context.graph[source]) && context.graph[source].op != Op::Gather) return true;
      readers.push_back(source);
    }
  }
  return false;
}

bool can_write_over(const Group& group, NodeId old, NodeId result) {
  for (const Nest& nest : group.nests) {
    const auto store = std::ranges::find(nest.stores, result, &Store::tensor);
    const bool writes = store != nest.stores.end();
    bool reads = false;
    for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
      if (nest.terms[id].kind != TermKind::Load || nest.terms[id].tensor != old) continue;
      if (!writes || !is_read_for(nest, id, *store)) return false;
      reads = true;
    }
    if (reads != writes || (writes && (nest.scan || nest.sorts || nest.count(TermKind::Contract) > 0))) return false;
  }
  return true;
}

std::optional<Refusal> hazard_among_accesses(const Graph& graph, const Group& group) {
  if (group.overwritten.empty()) return std::nullopt;
  for (const Nest& nest : group.nests) {
    for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
      const Term& term = nest.terms[id];
      const bool reads_old = term.kind == TermKind::Load && std::ranges::count(group.overwritten, term.tensor) != 0;
      if (reads_old && !reads_safely(graph, nest, id)) return Refusal::ReadsWhatItOverwrites;
    }
    for (const Store& store : nest.stores) {
      for (const TermId position : nest.dependencies({.index = store.offset})) {
        if (holds_loop(nest, position)) return Refusal::IndicesNeedLoops;
      }
    }
  }
  return std::nullopt;
}

}  // namespace fusile
