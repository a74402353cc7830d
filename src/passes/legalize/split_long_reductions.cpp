#include "passes/legalize/split_long_reductions.h"

#include <algorithm>
#include <limits>
#include <set>

#include "graph/rewriter.h"
#include "ops/blocks.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "passes/assign_layouts.h"

namespace fusile::passes {
namespace {

using ops::Value;

// What a few threads keep in registers. Where the last axis is not reduced, each of them has several rows at once.
constexpr i64 kChunk = 2048;
constexpr i64 kChunkOfColumn = 256;
// The rows that one worker takes together, because they share lines of memory: if the last axis is not reduced, and if
// a short first axis may be the innermost in memory, as the channels of a group are.
constexpr double kColumnsTogether = 64;
constexpr double kGroupsTogether = 8;
constexpr i64 kShortAxis = 32;

/// How the reduced axes are cut. Those not named here only count the chunks.
struct Cut {
  std::vector<int> whole;
  /// One axis may do both, and is then padded to a multiple of `part`.
  int divided = -1;
  i64 part = 1;
};

/// A tensor in which the divided axis has become two.
struct Chunks {
  Value value;
  ops::Axes within;
  ops::Axes across;
};

/// Whether the node sums exp(x - shift), with one shift for each row.
bool sums_exponentials(const Graph& graph, const Node& sum) {
  const Node& addend = graph[sum.operands.front()];
  if (sum.get<Reduction>().reducer != Reducer::Sum || is_half(sum.type.dtype) || addend.op != Op::Exp) return false;
  const Node& exponent = graph[addend.operands.front()];
  return exponent.op == Op::Sub && graph[exponent.operands[1]].op == Op::Broadcast &&
         graph[graph[exponent.operands[1]].operands.front()].type.shape == sum.type.shape;
}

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
    if (target.longest_row == 0) laid_out_ = assign_layouts(source);
    for (NodeId id = 0; id < source.size(); ++id) {
      if (source[id].op != Op::Reduce) continue;
      if (const auto found = as_variance(source, source[id]))
        moments_.insert({found->operand, source[id].operands.front()});
    }
  }

  NodeId add(Graph& graph, Node node, NodeId original) const {
    if (node.op != Op::Reduce) return graph.add(std::move(node));
    const auto [reducer, axes] = node.get<Reduction>();
    const Value x{&graph, node.operands.front()};
    const NodeId operand = source_[original].operands.front();
    const std::optional<Cut> cut =
        laid_out_ ? plan_for_groups((*laid_out_)[operand], axes) : plan(x.shape(), axes, moments_.contains(operand));
    if (!cut || (finds_position(reducer) && axes.size() > 1)) return graph.add(std::move(node));
    if (finds_position(reducer)) return reshape(position_of_extreme(x, reducer, axes, *cut), node.type.shape).id;

    const bool has_whole_chunks = cut->divided < 0 || exact_div(x.size(cut->divided), cut->part);
    const bool is_variance = has_whole_chunks && as_variance(source_, source_[original]);
    const Value result = is_variance                      ? squared_deviations(x, axes, *cut)
                         : sums_exponentials(graph, node) ? sum_of_exponentials(x, axes, *cut)
                                                          : in_chunks(widen(x), reducer, axes, *cut);
    return cast(reshape(result, node.type.shape), node.type.dtype).id;
  }

 private:
  [[nodiscard]] i64 typical(const Expr& size) const { return evaluate(size, sizes_); }

  [[nodiscard]] static std::optional<Cut> plan_for_groups(const Node& image, const std::vector<int>& axes) {
    std::vector<int> order = image.layout;
    std::erase_if(order, [&](int axis) { return image.type.shape[axis] == 1; });
    const auto is_reduced = [&](int axis) { return std::ranges::count(axes, axis) > 0; };
    if (order.size() < 3 || !is_reduced(order.back()) || is_reduced(order[order.size() - 2])) return std::nullopt;
    const int pixels = order[order.size() - 3];
    return is_reduced(pixels) ? std::optional(Cut{.whole = {pixels}}) : std::nullopt;
  }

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

  static Chunks chunks_of(Value x, Reducer reducer, std::span<const int> axes, const Cut& cut) {
    Chunks chunks{x};
    for (const int axis : axes) {
      const int moved = axis + (cut.divided >= 0 && axis > cut.divided ? 1 : 0);
      (std::ranges::count(cut.whole, axis) > 0 ? chunks.within : chunks.across).push_back(moved);
    }
    if (cut.divided < 0) return chunks;
    chunks.within.push_back(cut.divided + 1);
    chunks.value = in_blocks(x, cut.divided, cut.part, identity_of(reducer, x.dtype()));
    return chunks;
  }

  /// The results of the chunks may be many too.
  [[nodiscard]] Value join(Value partial, Reducer reducer, const ops::Axes& across) const {
    const std::vector<int> axes = ops::normalize_axes(across, partial.rank());
    const std::optional<Cut> cut = laid_out_ ? std::nullopt : plan(partial.shape(), axes, false);
    return cut ? in_chunks(partial, reducer, axes, *cut) : reduce(partial, reducer, across);
  }

  [[nodiscard]] Value in_chunks(Value x, Reducer reducer, std::span<const int> axes, const Cut& cut) const {
    const Chunks chunks = chunks_of(x, reducer, axes, cut);
    return join(reduce(chunks.value, reducer, chunks.within), reducer, chunks.across);
  }

  /// Of a chunk with n elements and the mean m: Σ(x - mean)² = Σ(x - m)² + n (m - mean)².
  [[nodiscard]] Value squared_deviations(Value squares, std::span<const int> axes, const Cut& cut) const {
    const auto [x, mean] = minuend_and_row_value(squares, cut);
    const Chunks chunks = chunks_of(x, Reducer::Sum, axes, cut);
    Expr elements = 1;
    for (const i64 axis : chunks.within) elements = elements * chunks.value.size(axis);
    const Value count = ops::from_size(*x.graph, elements, squares.dtype());
    const Value total = sum(chunks.value, chunks.within);
    // With no small node between the two passes over a chunk, the planner joins them before anything else.
    const Value own = sum(square(chunks.value - (broadcast_to(total, chunks.value.shape()) / count)), chunks.within);
    return join(own + (count * square((total / count) - mean)), Reducer::Sum, chunks.across);
  }

  /// Each chunk is summed relative to its own max. That is made finite, so that only the shift can make a NaN of it.
  [[nodiscard]] Value sum_of_exponentials(Value weights, std::span<const int> axes, const Cut& cut) const {
    const auto [x, shift] = minuend_and_row_value(weights, cut);
    const Chunks chunks = chunks_of(x, Reducer::Max, axes, cut);
    const double largest =
        x.dtype() == DType::Float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
    const Value chunk_max = reduce(chunks.value, Reducer::Max, chunks.within);
    // Clipped as a whole chunk, so that no small node stands between the two passes here either.
    const Value base = clip(broadcast_to(chunk_max, chunks.value.shape()), -largest, largest);
    const Value own = sum(exp(chunks.value - base), chunks.within);
    return join(own * exp(clip(chunk_max, -largest, largest) - shift), Reducer::Sum, chunks.across);
  }

  /// Of f(x - y), where y is one value for each row: x, and y with the rank of the chunks.
  static std::pair<Value, Value> minuend_and_row_value(Value result, const Cut& cut) {
    Graph& graph = *result.graph;
    const std::vector<NodeId> operands = graph[graph[result.id].operands.front()].operands;
    const Value y{&graph, graph[operands[1]].operands.front()};
    return {{&graph, operands[0]}, cut.divided >= 0 ? expand_dims(y, {cut.divided}) : y};
  }

  /// The first chunk that holds the extreme also holds its first position.
  static Value position_of_extreme(Value x, Reducer reducer, std::span<const int> axes, const Cut& cut) {
    const Reducer extreme = reducer == Reducer::ArgMax ? Reducer::Max : Reducer::Min;
    const Chunks chunks = chunks_of(x, extreme, axes, cut);
    const Value positions = reduce(chunks.value, reducer, chunks.within);
    const Value winner = reduce(reduce(chunks.value, extreme, chunks.within), reducer, chunks.across);
    const Value numbers{
        x.graph,
        x.graph->add({.op = Op::Iota, .attributes = Axis{cut.divided}, .type = {DType::Int64, positions.shape()}})};
    return sum(where(equal(numbers, winner), positions + (numbers * static_cast<double>(cut.part)), 0), chunks.across);
  }

  const Graph& source_;
  const Target& target_;
  std::vector<i64> sizes_;
  /// The operands of the sums that make a mean and its variance.
  std::set<NodeId> moments_;
  std::optional<Graph> laid_out_;
};

}  // namespace

std::optional<Variance> as_variance(const Graph& graph, const Node& sum) {
  const Node& square = graph[sum.operands.front()];
  if (sum.get<Reduction>().reducer != Reducer::Sum || !is_float(sum.type.dtype) || is_half(sum.type.dtype) ||
      square.op != Op::Mul || square.operands[0] != square.operands[1]) {
    return std::nullopt;
  }
  const Node& centred = graph[square.operands[0]];
  if (centred.op != Op::Sub || graph[centred.operands[1]].op != Op::Broadcast) return std::nullopt;
  const Node& mean = graph[graph[centred.operands[1]].operands.front()];
  if ((mean.op != Op::Div && mean.op != Op::Mul) || mean.type.shape != sum.type.shape) return std::nullopt;
  const Node& total = graph[mean.operands.front()];
  const bool sums_the_same =
      total.op == Op::Reduce && total.attributes == sum.attributes && total.operands.front() == centred.operands[0];
  return sums_the_same ? std::optional(Variance{centred.operands[0], mean.operands.front()}) : std::nullopt;
}

bool outgrows_chip(const Graph& graph, const Node& reduction, const Target& target) {
  return chunk_length(graph[reduction.operands.front()].type.shape, reduction.get<Reduction>().axes,
                      /*is_moment=*/true, graph.sizes().typical_values(), target) > 0;
}

Graph split_long_reductions(const Graph& graph, const Target& target) {
  const Splitter splitter(graph, target);
  return rewrite(graph, std::bind_front(&Splitter::add, &splitter));
}

}  // namespace fusile::passes
