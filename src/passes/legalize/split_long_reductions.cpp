#include "passes/legalize/split_long_reductions.h"

#include <algorithm>
#include <set>

#include "graph/rewriter.h"
#include "passes/legalize/chunked_reductions.h"

namespace fusile::passes {
namespace {

// What a few threads keep in registers. Where the last axis is not reduced, each of them has several rows at once.
constexpr i64 kChunk = 2048;
constexpr i64 kChunkOfColumn = 256;
// The rows that one worker takes together, because they share lines of memory: if the last axis is not reduced, and if
// a short first axis may be the innermost in memory, as the channels of a group are.
constexpr double kColumnsTogether = 64;
constexpr double kGroupsTogether = 8;
constexpr i64 kShortAxis = 32;

/// 0 if the rows stay whole. Both moments of a row that does not stay on chip gain from chunks, however many rows
/// there are.
i64 chunk_length(const Shape& shape, std::vector<int> axes, bool is_moment, std::span<const i64> sizes,
                 const Target& target) {
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  double elements = 1;
  double length = 1;
  int last = -1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const auto extent = static_cast<double>(evaluate(shape[axis], sizes));
    elements *= extent;
    if (std::ranges::count(axes, axis) > 0) length *= extent;
    if (shape[axis] != 1) last = axis;
  }
  if (axes.empty() || elements <= 0 || std::ssize(shape) >= kMaxRank) return 0;

  const bool by_columns = axes.back() != last;
  const bool starts_short = evaluate(shape[axes.front()], sizes) <= kShortAxis;
  const double together = by_columns ? kColumnsTogether : starts_short ? kGroupsTogether : 1;
  const double tasks = std::max(elements / length / together, 1.0);
  const i64 chunk = by_columns ? kChunkOfColumn : kChunk;
  const bool stays_whole = elements / tasks <= static_cast<double>(target.longest_row) ||
                           length < 2 * static_cast<double>(chunk) || (tasks >= target.workers && !is_moment);
  return stays_whole ? 0 : chunk;
}

class Splitter {
 public:
  Splitter(const Graph& source, const Target& target)
      : source_(source), target_(target), sizes_(source.sizes().typical_values()) {
    for (NodeId id = 0; id < source.size(); ++id) {
      if (source[id].op != Op::Reduce) continue;
      if (const auto found = as_variance(source, source[id]))
        moments_.insert({found->operand, source[id].operands.front()});
    }
  }

  NodeId add(Graph& graph, Node node, NodeId original) const {
    if (node.op != Op::Reduce) return graph.add(std::move(node));
    const NodeId operand = source_[original].operands.front();
    const std::optional<Cut> cut =
        plan(graph[node.operands.front()].type.shape, node.get<Reduction>().axes, moments_.contains(operand));
    if (!cut) return graph.add(std::move(node));
    // The results of the chunks may be many too.
    const auto cut_again = [&](const Shape& shape, const std::vector<int>& axes) { return plan(shape, axes, false); };
    return add_in_chunks(graph, node, *cut, as_variance(source_, source_[original]).has_value(), cut_again);
  }

 private:
  [[nodiscard]] i64 typical(const Expr& size) const { return evaluate(size, sizes_); }

  [[nodiscard]] std::optional<Cut> plan(const Shape& shape, std::vector<int> axes, bool is_moment) const {
    const i64 chunk = chunk_length(shape, axes, is_moment, sizes_, target_);
    if (chunk == 0) return std::nullopt;
    std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
    std::reverse(axes.begin() + (typical(shape[axes.front()]) <= kShortAxis ? 1 : 0), axes.end());
    return cut_into(chunk, shape, axes);
  }

  /// The first of `axes` stay whole, as far as they fit.
  [[nodiscard]] Cut cut_into(i64 room, const Shape& shape, std::span<const int> axes) const {
    Cut cut;
    for (const int axis : axes) {
      if (room < 2) break;
      if (typical(shape[axis]) <= room) {
        cut.whole.push_back(axis);
        room /= typical(shape[axis]);
        continue;
      }
      cut.divided = axis;
      cut.part = part_of(shape[axis], room, cut.whole.empty());
      break;
    }
    return cut;
  }

  /// A divisor near `room`, if there is one. A chunk that is nothing but the part should be whole vectors.
  static i64 part_of(const Expr& extent, i64 room, bool is_whole_chunk) {
    constexpr i64 kVector = 8;
    constexpr i64 kMostShrinking = 4;
    for (const i64 unit : {is_whole_chunk ? kVector : 1, i64{1}}) {
      for (i64 part = room / unit * unit; part > 0 && part * kMostShrinking >= room; part -= unit) {
        if (exact_div(extent, part)) return part;
      }
    }
    return room;
  }

  const Graph& source_;
  const Target& target_;
  std::vector<i64> sizes_;
  /// The operands of the sums that make a mean and its variance.
  std::set<NodeId> moments_;
};

}  // namespace

bool outgrows_chip(const Graph& graph, const Node& reduction, const Target& target) {
  return chunk_length(graph[reduction.operands.front()].type.shape, reduction.get<Reduction>().axes,
                      /*is_moment=*/true, graph.sizes().typical_values(), target) > 0;
}

Graph split_long_reductions(const Graph& graph, const Target& target) {
  const Splitter splitter(graph, target);
  return rewrite(graph, std::bind_front(&Splitter::add, &splitter));
}

}  // namespace fusile::passes
