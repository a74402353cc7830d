// The passes that only a GPU needs for sorting and for sparse rows, checked against the interpreter.
#include "graph_fixture.h"
#include "ops/sparse.h"
#include "passes/legalize/split_long_segments.h"
#include "passes/legalize/split_long_sorts.h"
#include "passes/sort_scatters.h"

namespace fusile::test {
namespace {

constexpr i64 kEntries = 4200;
constexpr i64 kColumns = 512;

Graph merge_runs_of_four(const Graph& graph) { return passes::split_long_sorts(graph, 4); }
Graph cut_long_rows(const Graph& graph) { return passes::split_long_segments(graph, {.workers = 4}); }

using SortingPasses = GraphFixture;

TEST_F(SortingPasses, MergesKeepEqualKeysInOrder) {
  // A NaN has the key that runs are filled up with.
  const Numbers keys{3, kNaN, -1, 3, 0, kNaN, 7, -1, 2, 3, 5};
  output(ops::argsort(input({2, size("length", 37)}, keys), 1));
  output(ops::argsort(input({16}, keys, DType::Float64), 0, true));
  EXPECT_EQ(count_of(checked(merge_runs_of_four), Op::Search), 2 * (4 + 2));
}

TEST_F(SortingPasses, ALongRowIsCutIntoPieces) {
  const auto offsets = constant({7}, {2, 2, 1024, 1024, 1025, 1030, 4199}, DType::Int32);
  const auto entries = ops::broadcast_to(input({kEntries, 1}), {kEntries, 2 * kColumns});
  output(ops::reduce_segments(entries, offsets, Reducer::Sum, 0));
  const Graph cut = cut_long_rows(graph);
  EXPECT_EQ(count_of(cut, Op::Segment), 2);
  expect_numbers(value_of(cut, cut.outputs().front().node), value_of(graph, graph.outputs().front().node));
}

TEST_F(SortingPasses, EvenRowsStayWhole) {
  const auto entries = ops::broadcast_to(input({kEntries, 1}), {kEntries, kColumns});
  const auto rows = constant({kEntries}, counting(100), DType::Int64);
  output(ops::put(input({100, kColumns}), rows, entries, 0, Reducer::Max));
  EXPECT_EQ(count_of(cut_long_rows(passes::sort_scatters(graph)), Op::Segment), 1);
}

TEST_F(SortingPasses, ScattersWithTheSameIndicesShareTheirSorting) {
  const auto rows = input({9}, {2, 0, -1, 2, 1}, DType::Int64);
  const auto first = ops::put(input({4, 3}), rows, input({9, 3}), 0, Reducer::Sum);
  output(ops::put(first, rows, ops::take(first, rows, 0), 0, Reducer::Min));
  const Graph sorted = checked(passes::sort_scatters);
  EXPECT_EQ(count_of(sorted, Op::Segment), 2);
  EXPECT_EQ(count_of(sorted, Op::Sort), 1);
}

}  // namespace
}  // namespace fusile::test
