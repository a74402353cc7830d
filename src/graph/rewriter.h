// A pass does not edit a graph: it builds a new one, node by node.
#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

namespace fusile {

/// Whether any node is of this primitive. A pass that has nothing to do need not copy the graph.
bool has_primitive(const Graph& graph, Op op);

/// For each node, how often it is an output, or an operand of a node that an output depends on. Zero means dead.
std::vector<int> count_uses(const Graph& graph);

/// Returns the node of `target` that stands for the source's node `original`. `node` is a copy of the original whose
/// operands are already in `target`, so `target.add(node)` keeps it. New nodes get the original's origin.
using RewriteRule = std::function<NodeId(Graph& target, Node node, NodeId original)>;

/// Keeps every input, in order, and applies `rule` to each other node that an output depends on, operands first.
Graph rewrite(const Graph& source, const RewriteRule& rule);

/// As `rewrite`, into a graph that already has an input for each of the source's.
void rewrite_into(const Graph& source, Graph& target, const RewriteRule& rule);

// The steps of `rewrite`, for a pass that must come between them.

/// A new graph that has only the inputs.
Graph with_inputs_of(const Graph& source);
/// Returns, for each live node of `source`, the node of `target` that stands for it.
std::vector<NodeId> rewrite_nodes(const Graph& source, Graph& target, const RewriteRule& rule);
void add_outputs_of(const Graph& source, Graph& target, std::span<const NodeId> replacements);

/// Replaces each expression in the node's shape and attributes.
Node map_sizes(Node node, const std::function<Expr(const Expr&)>& map);

}  // namespace fusile
