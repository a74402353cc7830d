#include "passes/reduce_top_k.h"

#include <bit>

#include "graph/rewriter.h"
#include "ops/ops.h"
#include "support/dtype.h"

namespace fusile::passes {
namespace {

using ops::Value;

// Each place is a pass over the row, which must stay on chip.
constexpr i64 kMostReducedPlaces = 8;
constexpr i64 kLongestReducedRow = 1024;

bool takes_first_places(const Graph& graph, const Node& slice) {
  if (slice.op != Op::Slice || graph[slice.operands.front()].op != Op::Sort) return false;
  const Type& keys = graph[graph[slice.operands.front()].operands.front()].type;
  const i64 places = slice.type.shape.back().as_constant().value_or(0);
  Shape shape = keys.shape;
  const i64 length = std::exchange(shape.back(), places).as_constant().value_or(0);
  return keys.dtype == DType::Int32 && places > 0 && places <= kMostReducedPlaces && places < length &&
         length <= kLongestReducedRow && shape == slice.type.shape &&
         slice.get<Strided>() == Strided{Shape(keys.rank(), 0), std::vector<i64>(keys.rank(), 1)};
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

}  // namespace

Graph reduce_top_k(Graph graph) {
  if (!has_primitive(graph, Op::Sort)) return graph;
  const std::vector<int> uses = count_uses(graph);
  return rewrite(graph, [&](Graph& target, Node node, NodeId original) {
    if (!takes_first_places(target, node) || uses[graph[original].operands.front()] > 1)
      return target.add(std::move(node));
    return first_places({&target, target[node.operands.front()].operands.front()}, node.type.shape).id;
  });
}

}  // namespace fusile::passes
