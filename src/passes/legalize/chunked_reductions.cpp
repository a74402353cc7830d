#include "passes/legalize/chunked_reductions.h"

#include <algorithm>
#include <limits>

#include "ops/blocks.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"

namespace fusile::passes {
namespace {

using ops::Value;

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

class Chunker {
 public:
  explicit Chunker(const CutAgain& cut_again) : cut_again_(cut_again) {}

  NodeId add(Graph& graph, const Node& node, const Cut& cut, bool is_variance) const {
    const auto& [reducer, axes] = node.get<Reduction>();
    const Value x{&graph, node.operands.front()};
    if (finds_position(reducer)) {
      return axes.size() > 1 ? graph.add(node)
                             : reshape(position_of_extreme(x, reducer, axes, cut), node.type.shape).id;
    }
    const bool has_whole_chunks = cut.divided < 0 || exact_div(x.size(cut.divided), cut.part);
    const Value result = is_variance && has_whole_chunks  ? squared_deviations(x, axes, cut)
                         : sums_exponentials(graph, node) ? sum_of_exponentials(x, axes, cut)
                                                          : in_chunks(widen(x), reducer, axes, cut);
    return cast(reshape(result, node.type.shape), node.type.dtype).id;
  }

 private:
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

  [[nodiscard]] Value join(Value partial, Reducer reducer, const ops::Axes& across) const {
    const std::vector<int> axes = ops::normalize_axes(across, partial.rank());
    const std::optional<Cut> cut = cut_again_ ? cut_again_(partial.shape(), axes) : std::nullopt;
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

  const CutAgain& cut_again_;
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

NodeId add_in_chunks(Graph& graph, const Node& node, const Cut& cut, bool is_variance, const CutAgain& cut_again) {
  return Chunker(cut_again).add(graph, node, cut, is_variance);
}

}  // namespace fusile::passes
