#include "passes/legalize/split_long_scans.h"

#include "graph/rewriter.h"
#include "ops/blocks.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"

namespace fusile::passes {
namespace {

// A shorter row takes one worker no longer than the further launches would, and more rows keep all workers busy.
constexpr i64 kLongestWholeRow = 1 << 15;
constexpr i64 kFewestWholeRows = 64;
constexpr i64 kBlockLength = 2048;

bool has_few_long_rows(Shape shape, int axis) {
  const Expr length = std::exchange(shape[axis], 1);
  return length.bounds().min > kLongestWholeRow && product(shape).bounds().min < kFewestWholeRows;
}

/// Along the last axis.
ops::Value scan_in_blocks(ops::Value x, Reducer reducer) {
  const ops::Value rows = in_blocks(x, x.rank() - 1, kBlockLength, identity_of(reducer, x.dtype()));
  const ops::Value carried = cumulative(reduce(rows, reducer, {-1}), reducer, -2, true);
  return join_blocks(binary(combiner_of(reducer), carried, cumulative(rows, reducer, -1)), x.shape());
}

}  // namespace

Graph split_long_scans(const Graph& graph) {
  return rewrite(graph, [](Graph& target, Node node, NodeId /*original*/) {
    if (node.op != Op::Scan) return target.add(std::move(node));
    const Reducer reducer = node.get<Reduction>().reducer;
    const int axis = node.get<Reduction>().axes.front();
    const ops::Value x{&target, node.operands.front()};
    if (!has_few_long_rows(x.shape(), axis)) return target.add(std::move(node));
    return move_axis(scan_in_blocks(move_axis(x, axis, -1), reducer), -1, axis).id;
  });
}

}  // namespace fusile::passes
