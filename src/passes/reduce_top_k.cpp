#include "passes/reduce_top_k.h"

#include <algorithm>
#include <bit>

#include "graph/rewriter.h"
#include "ops/blocks.h"
#include "ops/ops.h"
#include "ops/sorting.h"
#include "support/dtype.h"

namespace fusile::passes {
namespace {

using ops::Value;

// Each place is a pass over the row, which must stay on chip.
constexpr i64 kMostReducedPlaces = 8;
constexpr i64 kLongestReducedRow = 1024;

// Shorter chunks spare too little for their three sorts.
constexpr i64 kShortestChunk = 4;

/// The first `places` of a Sort of `keys`.
struct TopK {
  Value keys;
  i64 places;

  [[nodiscard]] i64 length() const { return keys.size(-1).constant_part(); }
  [[nodiscard]] bool suits_reductions() const {
    return keys.dtype() == DType::Int32 && places <= kMostReducedPlaces && places < length() &&
           length() <= kLongestReducedRow;
  }
  /// The minima of the chunks, and the keys of the chosen chunks, are then about as many.
  [[nodiscard]] i64 chunk() const {
    return i64{1} << ((std::bit_width(static_cast<std::uint64_t>(length() / places)) - 1) / 2);
  }
  [[nodiscard]] bool suits_chunks() const { return chunk() >= kShortestChunk; }
};

/// How many places `slice` takes from the start of `axis`, if it takes all of the other axes. Otherwise 0.
i64 places_taken(const Node& slice, Shape shape, int axis) {
  const i64 places = slice.type.shape[axis].as_constant().value_or(0);
  const bool has_fixed_length = std::exchange(shape[axis], places).is_constant();
  const bool starts_at_first =
      slice.get<Strided>() == Strided{Shape(shape.size(), 0), std::vector<i64>(shape.size(), 1)};
  return has_fixed_length && shape == slice.type.shape && starts_at_first ? places : 0;
}

/// With its position in its low bits each key is unique, so the next in order is the least above the last.
Value first_places(Value keys, const Shape& shape) {
  Graph& graph = *keys.graph;
  const i64 length = keys.size(-1).constant_part();
  const auto radix = static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(length)));
  const Value pairs = (cast(keys, DType::Int64) * radix) + ops::iota(graph, {length});
  const Value highest = ops::scalar(graph, DType::Int64, highest_of(DType::Int64));
  const Value place = ops::iota(graph, shape, -1);
  Value last = reduce(pairs, Reducer::Min, {-1});
  Value found = last;
  for (i64 next = 1; next < shape.back().constant_part(); ++next) {
    last = reduce(where(greater(pairs, last), pairs, highest), Reducer::Min, {-1});
    found = where(less(place, static_cast<double>(next)), found, last);
  }
  return binary(Op::And, found, radix - 1);
}

Value first_in_order(const TopK& top);

/// The k least keys lie in the k chunks with the least minima. Those stay in their order, so ties go as in the sort.
Value first_by_chunks(const TopK& top) {
  const auto& [keys, places] = top;
  const i64 chunk = top.chunk();
  const Value chunks = in_blocks(keys, keys.rank() - 1, chunk, highest_of(keys.dtype()));
  const Value best = first_in_order({squeeze(reduce(chunks, Reducer::Min, {-1}), {-1}), places});
  const Value chosen = places == 1 ? best : take_along_axis(best, argsort(best, -1), -1);
  Shape shape = chunks.shape();
  shape[keys.rank() - 1] = places;
  const Value candidates = take_along_axis(chunks, broadcast_to(expand_dims(chosen, {-1}), shape), -2);
  shape.pop_back();
  shape.back() = places * chunk;
  const Value found = first_in_order({reshape(candidates, shape), places});
  const auto length = static_cast<double>(chunk);
  return (take_along_axis(chosen, found / length, -1) * length) + binary(Op::And, found, length - 1);
}

Value first_in_order(const TopK& top) {
  Shape shape = top.keys.shape();
  shape.back() = top.places;
  if (top.suits_reductions()) return broadcast_to(first_places(top.keys, shape), shape);
  return top.suits_chunks() ? first_by_chunks(top) : narrow(argsort(top.keys, -1), -1, 0, top.places);
}

}  // namespace

Graph reduce_top_k(Graph graph) {
  if (!has_primitive(graph, Op::Sort)) return graph;
  const std::vector<int> uses = count_uses(graph);
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    if (node.op != Op::Slice || uses[graph[original].operands.front()] > 1) return target.add(std::move(node));
    // A sort along another axis than the last is transposed back.
    NodeId sort = node.operands.front();
    ops::Axes order = ops::axis_range(0, node.type.rank());
    const Node& sliced = graph[graph[original].operands.front()];
    if (target[sort].op == Op::Transpose && sliced.op == Op::Transpose && uses[sliced.operands.front()] == 1) {
      std::ranges::copy(target[sort].get<Permutation>().axes, order.begin());
      sort = target[sort].operands.front();
    }
    if (target[sort].op != Op::Sort) return target.add(std::move(node));
    const auto axis = static_cast<int>(std::ranges::max_element(order) - order.begin());
    const TopK top{{&target, target[sort].operands.front()},
                   places_taken(node, target[node.operands.front()].type.shape, axis)};
    if (top.places == 0 || (!top.suits_reductions() && !top.suits_chunks())) return target.add(std::move(node));
    return transpose(first_in_order(top), order).id;
  });
}

}  // namespace fusile::passes
