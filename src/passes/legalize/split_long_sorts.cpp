#include "passes/legalize/split_long_sorts.h"

#include "graph/rewriter.h"
#include "ops/blocks.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/integer_range.h"
#include "ops/reductions.h"
#include "ops/routing.h"
#include "ops/sorting.h"

namespace fusile::passes {
namespace {

using ops::Value;

// Short runs sort quickly, but make more cells to scan.
constexpr i64 kShortestCountedRun = 512;
constexpr i64 kKeysInCell = 8;

/// The last axis in runs of `run` elements. The last run is filled up with the highest value, which a stable sort
/// leaves behind all others.
Value in_runs(Value x, i64 run) { return in_blocks(x, x.rank() - 1, run, highest_of(x.dtype())); }

Value sort_by_merging(Value keys, i64 run) {
  Graph& graph = *keys.graph;
  const Shape shape = keys.shape();
  const Value unsorted = in_runs(keys, run);
  const Value within_runs = argsort(unsorted, -1);
  Value order = join_blocks(within_runs + (ops::iota(graph, unsorted.shape(), -2) * ops::from_size(graph, run)), shape);
  keys = join_blocks(take_along_axis(unsorted, within_runs, -1), shape);
  for (; !graph.sizes().is_at_most(shape.back(), run); run *= 2) {
    const Value pairs = in_runs(keys, 2 * run);
    const Value first = narrow(pairs, -1, 0, run);
    const Value places = ops::iota(graph, first.shape(), -1) + searchsorted(narrow(pairs, -1, run, run), first);
    const Value sources = merge_sources(places, 2 * run);
    keys = join_blocks(take_along_axis(pairs, sources, -1), shape);
    order = join_blocks(take_along_axis(in_runs(order, 2 * run), sources, -1), shape);
  }
  return order;
}

/// Of a vector of keys in [0, values). Its runs are sorted, and their keys counted. A *cell* is the keys of one value
/// in one run: the cells follow each other in the result by value and then by run, so a scan finds their places.
Value sort_by_counting(Value keys, i64 values, i64 run) {
  Graph& graph = *keys.graph;
  const Value runs = in_runs(cast(keys, DType::Int32), run);
  const Value count = ops::from_size(graph, runs.size(0));
  const Value bounds = cast(ops::iota(graph, {values + 1, 1, 1}), DType::Int32);
  const Value below = sum(cast(less(runs, bounds), DType::Int32), {2});
  const Value ends_in_run = reshape(narrow(below, 0, 1, values), {values * runs.size(0)});
  const Value lengths = ends_in_run - reshape(narrow(below, 0, 0, values), ends_in_run.shape());
  const Value ends = cumulative(cast(lengths, DType::Int64), Reducer::Sum, 0);
  const Value place = ops::iota(graph, keys.shape());
  const Value cell = searchsorted(ends, place + 1);
  const Value first = binary(Op::Rem, cell, count) * ops::from_size(graph, run);
  const Value within_run = cast(take(ends_in_run, cell, 0), DType::Int64) - (take(ends, cell, 0) - place);
  return first + take(reshape(argsort(runs, -1), {product(runs.shape())}), first + within_run, 0);
}

}  // namespace

Graph split_long_sorts(const Graph& graph, i64 longest) {
  return rewrite(graph, [&](Graph& target, Node node, NodeId /*original*/) {
    if (node.op != Op::Sort || target.sizes().is_at_most(node.type.shape.back(), longest)) {
      return target.add(std::move(node));
    }
    const Value keys{&target, node.operands.front()};
    if (keys.rank() > 1 || !ops::lies_within(keys, 0, ops::kMostComparedValues - 1)) {
      return sort_by_merging(keys, longest).id;
    }
    const i64 values = range_of(keys).max + 1;
    return sort_by_counting(keys, values, std::min(longest, std::max(kShortestCountedRun, values * kKeysInCell))).id;
  });
}

}  // namespace fusile::passes
