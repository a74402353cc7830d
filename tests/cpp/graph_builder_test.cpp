// The C++ spelling of the graph builder. The Python tests cover its operations.
#include "fusile/graph.h"
#include "graph_fixture.h"

namespace fusile::test {
namespace {

TEST(GraphBuilder, BuildsAModelOfSymbolicSize) {
  GraphBuilder g;
  const Size batch = g.size("batch");
  const Value x = g.input("x", DType::Float32, {batch, 2});
  const Value y = matmul(x, g.constant(array_of(DType::Float32, {2, 2}, {1, 2, 3, 4}))) + 1;
  g.output("y", where(y > 4.5, -y, 0) * batch);
  g.output("total", sum(reshape(x, {batch * 2}), {0}));
  EXPECT_TRUE(y.shape() == (std::vector<Size>{batch, 2}));
  EXPECT_EQ(to_string((batch * 4) / 2), "2*batch");
  EXPECT_REFUSED(x + transpose(x, {1, 0}), "add: the shapes [batch, 2] and [2, batch] do not broadcast");

  const NamedArrays results = g.compile().run({{"x", array_of(DType::Float32, {2, 2}, {1, 0, 1, 1})}});
  EXPECT_EQ(numbers_in(results.at("y")), (Numbers{0, 0, -10, -14}));
  EXPECT_EQ(numbers_in(results.at("total")), (Numbers{3}));
}

}  // namespace
}  // namespace fusile::test
