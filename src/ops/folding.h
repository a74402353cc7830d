// What `emit` and `as_sizes` share: working out a node's value while the graph is traced.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace fusile::ops {

/// Larger constants are folded by compiled kernels when the model is loaded.
inline constexpr i64 kMaxFoldedElements = 4096;
/// The longest list of expressions: enough for the pads of a tensor of any rank.
inline constexpr i64 kMaxFoldedSizes = 32;

/// The number of elements, if the shape is fixed and has at most `limit`.
std::optional<i64> small_count(const Shape& shape, i64 limit);

/// `roots` and what they depend on, operands first. The walk goes past a node only if `descend` holds for it.
std::vector<NodeId> ancestors(const Graph& graph, std::span<const NodeId> roots,
                              const std::function<bool(const Node&)>& descend = nullptr);

/// Whether the node depends on no input and no size, so that `evaluate_on_host` can find its value.
bool is_fixed(const Graph& graph, NodeId id);
/// The same for each node.
std::vector<bool> find_fixed(const Graph& graph);

/// Copies `node` and all that it depends on from `from` into `to`, and returns the copy.
NodeId copy_with_ancestors(const Graph& from, Node node, Graph& to);

/// The value of a node that depends on no input.
Array evaluate_on_host(const Graph& graph, NodeId id, std::span<const i64> sizes = {});

/// The elements of an integer or bool tensor, in row-major order.
using Elements = std::vector<Expr>;

enum class Guards : std::uint8_t { Forbidden, Allowed };

/// Whether `node` and its operands are short lists of integers, so that `compute_elements` may succeed.
bool works_on_sizes(const Graph& graph, const Node& node);

/// The elements of `node`, which works on sizes, given those of its operands. Absent where no expression is exact.
std::optional<Elements> compute_elements(const Graph& graph, const Node& node, std::span<const Elements> operands,
                                         Guards guards);

}  // namespace fusile::ops
