#include "passes/legalize/split_long_sorts.h"

#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/sorting.h"
#include "passes/blocks.h"

namespace fusile::passes {
namespace {

using ops::Value;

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

}  // namespace

Graph split_long_sorts(const Graph& graph, i64 longest) {
  return rewrite(graph, [&](Graph& target, Node node, NodeId /*original*/) {
    if (node.op != Op::Sort || target.sizes().is_at_most(node.type.shape.back(), longest)) {
      return target.add(std::move(node));
    }
    return sort_by_merging({&target, node.operands.front()}, longest).id;
  });
}

}  // namespace fusile::passes
