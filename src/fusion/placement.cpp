#include "fusion/placement.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "fusion/inlined_operands.h"
#include "fusion/view_indices.h"
#include "graph/dequantization.h"
#include "graph/folds.h"
#include "graph/views.h"
#include "support/dtype.h"

namespace fusile {
namespace {

// A longer chain of views is cut by a copy, which bounds both the size of indices and the depth of recursion.
constexpr int kMaxInlinedDepth = 8;
// So is one whose reshapes and transposes do not cancel: each reshape repeats the index in every axis that it makes.
constexpr i64 kMaxInlinedComplexity = 256;

// Folding may double a constant, as a cast from float16 does. Dequantising grows it more, and stays in the kernel.
constexpr double kMaxFoldedGrowth = 2;
constexpr double kAlwaysFoldedBytes = 256 << 10;

bool all_constant(const std::vector<Expr>& exprs) { return std::ranges::all_of(exprs, &Expr::is_constant); }

bool uses_sizes(const Node& node) {
  if (!all_constant(node.type.shape)) return true;
  if (const auto* list = std::get_if<SizeList>(&node.attributes)) return !all_constant(list->values);
  if (const auto* strided = std::get_if<Strided>(&node.attributes)) return !all_constant(strided->starts);
  const auto* window = std::get_if<Window>(&node.attributes);
  return window != nullptr && !all_constant(window->sizes);
}

double static_bytes(const Type& type) {
  auto bytes = static_cast<double>(bytes_of(type.dtype));
  for (const Expr& size : type.shape) bytes *= static_cast<double>(size.constant_part());
  return bytes;
}

bool is_free_to_recompute(const Graph& graph, const Node& node) {
  // Stored, it would only multiply the bytes.
  if (is_widening_cast(graph, node)) return true;
  if (node.op == Op::Constant) return node.get<Literal>().array.size() == 1;
  return node.op == Op::Sizes || node.op == Op::Iota || is_view_of_one(node);
}

/// By node: whether it goes into the indices of a gather.
std::vector<bool> parts_of_indices(const Graph& graph) {
  std::vector<bool> is_index(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.op != Op::Gather && !is_index[id]) continue;
    for (const NodeId operand : node.op == Op::Gather ? index_operands(node) : node.operands) is_index[operand] = true;
  }
  return is_index;
}

/// Such as a causal mask, from which a kernel can tell which tiles to leave out; or the indices of windows, which make
/// a gather a plain load.
bool is_index_arithmetic(const Graph& graph, const Node& node, const Placement& placement, bool is_index) {
  constexpr std::array kCheap{Op::Add, Op::Sub, Op::Abs, Op::Less, Op::LessEqual, Op::Not, Op::And, Op::Or};
  constexpr std::array kOfIndices{Op::Mul, Op::Div, Op::Rem, Op::Min, Op::Max};
  const bool joins =
      std::ranges::count(kCheap, node.op) > 0 || (is_index && std::ranges::count(kOfIndices, node.op) > 0);
  if (!joins || !placement.sources.empty()) return false;
  const DType dtype = graph[node.operands.front()].type.dtype;
  return dtype == DType::Int64 || dtype == DType::Bool;
}

bool scrambles_index(const Graph& graph, std::span<const Placement> placements, NodeId id) {
  if (graph[id].op != Op::Reshape) return false;
  std::vector chain{id};
  for (NodeId next = graph[id].operands.front(); placements[next].inlined && is_view_of_one(graph[next]);
       next = graph[next].operands.front()) {
    chain.push_back(next);
  }
  const auto is_reshape = [&](NodeId view) { return graph[view].op == Op::Reshape; };
  const auto is_empty = [&](NodeId view) { return placements[view].is_empty; };
  if (std::ranges::count_if(chain, is_reshape) < 2 || std::ranges::any_of(chain, is_empty)) return false;
  Index index;
  for (const Expr& size : graph[id].type.shape) index.push_back(Expr::index(static_cast<int>(index.size()), size));
  for (const NodeId view : chain) {
    index = viewed_element(graph[view], graph[graph[view].operands.front()].type.shape, index).index;
  }
  return storage_offset(graph[graph[chain.back()].operands.front()], index).complexity() > kMaxInlinedComplexity;
}

/// A convolution over few or padded channels reads only those few in a row between checks for padding. A padded copy
/// has whole rows of the window side by side, so the planner gets to choose. So it does for a filter that is viewed in
/// a layout of its own.
std::vector<bool> views_worth_pricing(const Graph& graph) {
  constexpr i64 kFewChannels = 8;
  std::vector<bool> priced(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::Convolution && graph[id].op != Op::Fold) continue;
    for (const NodeId operand : graph[id].operands) {
      if (graph[id].op == Op::Fold) priced[operand] = true;  // It reads nothing but memory.
      const Node& node = graph[operand];
      if (node.op == Op::Reshape && !node.layout.empty() && operand == graph[id].operands[1]) priced[operand] = true;
      if (node.op != Op::Pad) continue;
      const Expr& channels = graph[node.operands.front()].type.shape[1];
      if (channels.bounds().max < kFewChannels || channels != node.type.shape[1]) priced[operand] = true;
    }
  }
  return priced;
}

/// Sorting at load is worth any growth: it takes far longer than reading its result.
std::vector<bool> parts_of_sorting(const Graph& graph) {
  std::vector<bool> sorts(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!sorts[id] && graph[id].op != Op::Sort && graph[id].op != Op::Search) continue;
    sorts[id] = true;
    for (const NodeId operand : graph[id].operands)
      sorts[operand] = sorts[operand] || !is_float(graph[operand].type.dtype);
  }
  return sorts;
}

}  // namespace

std::vector<Placement> place_nodes(const Graph& graph) {
  std::vector<Placement> placements(graph.size());
  std::vector<int> inlined_depth(graph.size());
  std::vector<double> origin_bytes(graph.size());  // Of the literals that a constant is made from.
  const std::vector<bool> is_priced = views_worth_pricing(graph);
  const std::vector<bool> dequantizes = find_dequantization(graph);
  const std::vector<bool> is_computed_by_readers = find_inlined_operands(graph);
  const std::vector<bool> sorts = parts_of_sorting(graph);
  const std::vector<bool> is_index = parts_of_indices(graph);
  const std::vector<Rounds> roundings = find_roundings(graph);
  for (const NamedNode& output : graph.outputs()) placements[output.node].is_output = true;

  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    Placement& placement = placements[id];
    placement.rounds = roundings[id];
    placement.is_empty = std::ranges::any_of(
        node.type.shape, [&](const Expr& size) { return size.bounds().min <= 0 && graph.sizes().is_at_most(size, 0); });
    // A copy is there to be overwritten, or because its operand is.
    placement.constant = !needs_run(node) && node.op != Op::Copy && node.op != Op::Uninitialized &&
                         !placement.is_output && !uses_sizes(node);
    for (const NodeId operand : node.operands) {
      const Placement& of_operand = placements[operand];
      if (of_operand.inlined) {
        placement.sources.insert(placement.sources.end(), of_operand.sources.begin(), of_operand.sources.end());
        inlined_depth[id] = std::max(inlined_depth[id], inlined_depth[operand] + 1);
      } else {
        placement.sources.push_back(operand);
      }
      placement.constant = placement.constant && of_operand.constant;
      origin_bytes[id] += origin_bytes[operand];
    }
    std::ranges::sort(placement.sources);
    placement.sources.erase(std::ranges::unique(placement.sources).begin(), placement.sources.end());
    // Constant weights are gathered at load.
    const bool is_operand = is_computed_by_readers[id] && (!placement.constant || node.op != Op::Gather);
    if (dequantizes[id] || is_operand) inlined_depth[id] = 0;
    placement.inlined = (dequantizes[id] || is_operand || is_free_to_recompute(graph, node) ||
                         is_index_arithmetic(graph, node, placement, is_index[id])) &&
                        !is_priced[id] && inlined_depth[id] < kMaxInlinedDepth &&
                        (dequantizes[id] || !scrambles_index(graph, placements, id));

    if (!placement.constant) continue;
    const double bytes = static_bytes(node.type);
    origin_bytes[id] = node.op == Op::Constant || sorts[id] ? bytes : std::min(origin_bytes[id], bytes);
    placement.constant =
        placement.inlined || bytes <= std::max(kMaxFoldedGrowth * origin_bytes[id], kAlwaysFoldedBytes);
  }
  return placements;
}

std::vector<int> storage_order(const Node& node) {
  if (!node.layout.empty()) return node.layout;
  std::vector<int> order(node.type.shape.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Expr storage_offset(const Node& node, std::span<const Expr> index) {
  Expr offset = 0;
  for (const int axis : storage_order(node)) offset = (offset * node.type.shape[axis]) + index[axis];
  return offset;
}

}  // namespace fusile
