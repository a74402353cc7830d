#include "passes/legalize/split_long_segments.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "ops/folding.h"
#include "ops/indexing.h"
#include "ops/sorting.h"
#include "ops/sparse.h"

namespace fusile::passes {
namespace {

using ops::Value;

constexpr i64 kPieceEntries = 1024;
// In elements. A shorter row takes one worker little longer than the further launch would.
constexpr double kLongestWholeSegment = 1 << 21;
// Rows that each run sorts anew cannot be seen. From here on, one that had all entries would cost more than the
// sorting.
constexpr double kLargestUnseenRows = 1 << 26;

/// The keys that `sort_scatters` has made these offsets from.
std::optional<NodeId> keys_behind(const Graph& graph, NodeId offsets) {
  if (graph[offsets].op != Op::Search) return std::nullopt;
  const Node& sorted = graph[graph[offsets].operands.front()];
  return sorted.op == Op::Gather ? std::optional(sorted.operands.front()) : std::nullopt;
}

/// Of offsets that are fixed. Counting keys is much quicker than sorting them in the interpreter.
i64 longest_row(const Graph& graph, NodeId offsets) {
  std::vector<i64> lengths(graph[offsets].type.shape.front().constant_part());
  const std::optional<NodeId> keys = keys_behind(graph, offsets);
  const Array array = ops::evaluate_on_host(graph, keys.value_or(offsets));
  const auto at = [&](i64 i) { return std::clamp<i64>(std::get<i64>(read_element(array, i)), 0, kMaxSize); };
  for (i64 i = 0; i < array.size(); ++i) {
    if (keys) {
      ++lengths[std::min(at(i), std::ssize(lengths) - 1)];
    } else if (i > 0) {
      lengths[i] = at(i) - at(i - 1);
    }
  }
  return std::ranges::max(lengths);
}

bool may_keep_others_waiting(const Graph& graph, const Node& segment, const Target& target) {
  const std::vector<i64> sizes = graph.sizes().typical_values();
  const auto count = [&](const Expr& size) { return static_cast<double>(std::max<i64>(evaluate(size, sizes), 1)); };
  const int axis = segment.get<Reduction>().axes.front();
  const Shape& shape = graph[segment.operands.front()].type.shape;
  const double entries = count(shape[axis]);
  const double elements = count(product(shape));
  if (elements < kLongestWholeSegment || entries <= kPieceEntries) return false;

  const NodeId offsets = segment.operands.back();
  const bool is_fixed = ops::is_fixed(graph, offsets);
  if (!is_fixed && keys_behind(graph, offsets) && elements >= kLargestUnseenRows) return true;
  const double share =
      is_fixed ? static_cast<double>(longest_row(graph, offsets)) / entries : 1 / count(segment.type.shape[axis]);
  return share * target.workers > 1 && share * elements >= kLongestWholeSegment;
}

/// The bounds of the pieces are the offsets, merged with the multiples of `kPieceEntries`.
Value reduce_in_pieces(Value x, Value offsets, Reducer reducer, int axis) {
  Graph& graph = *x.graph;
  const Expr count = offsets.size(0);
  const Expr cuts = floor_div(x.size(axis), kPieceEntries);
  const Value places = ops::iota(graph, {count}) + (offsets / kPieceEntries);
  const Value sources = merge_sources(places, count + cuts);
  const Value last = ops::from_size(graph, count - 1);
  const Value bounds =
      where(less_equal(sources, last), take(offsets, minimum(sources, last), 0), (sources - last) * kPieceEntries);
  const Value pieces = reduce_segments(widen(x), bounds, reducer, axis);
  // Offsets that descend must still make the run fail.
  const Value descends = less(offsets, pad(offsets, {{1, -1}}, scalar_like(offsets, 0)));
  return cast(reduce_segments(pieces, where(descends, -1, places), reducer, axis), x.dtype());
}

}  // namespace

Graph split_long_segments(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](Graph& result, Node node, NodeId original) {
    if (node.op != Op::Segment || !may_keep_others_waiting(graph, graph[original], target)) {
      return result.add(std::move(node));
    }
    const auto& [reducer, axes] = node.get<Reduction>();
    const Value offsets = cast(Value{&result, node.operands.back()}, DType::Int64);
    return reduce_in_pieces({&result, node.operands.front()}, offsets, reducer, axes.front()).id;
  });
}

}  // namespace fusile::passes
