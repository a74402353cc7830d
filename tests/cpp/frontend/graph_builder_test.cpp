// The C++ spelling of the graph builder. The Python tests cover its operations.
#include "fusile/control_flow.h"
#include "fusile/extensions.h"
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
  EXPECT_TRUE(sum(x, {}).shape() == x.shape());
  EXPECT_TRUE(sum(x).shape().empty());
  EXPECT_EQ(to_string((batch * 4) / 2), "2*batch");
  EXPECT_REFUSED(x + transpose(x, {1, 0}), "add: the shapes [batch, 2] and [2, batch] do not broadcast");

  const NamedArrays results = g.compile().run({{"x", array_of(DType::Float32, {2, 2}, {1, 0, 1, 1})}});
  EXPECT_EQ(numbers_in(results.at("y")), (Numbers{0, 0, -10, -14}));
  EXPECT_EQ(numbers_in(results.at("total")), (Numbers{3}));
}

TEST(GraphBuilder, BuildsBranchesAndLoops) {
  GraphBuilder g;
  const Value x = g.input("x", DType::Float32, {2});
  const auto is_large = [](const Values& carried) { return max(carried[0], {0}) > 1; };
  const auto halve = [](const Values& carried) { return Values{carried[0] * 0.5, sum(carried[0], {0})}; };
  const Value sums = while_loop(is_large, halve, {x})[1];
  g.output("y", cond(min(x, {0}) > 0, [&] { return Values{sums}; }, [&] { return Values{-x}; })[0]);

  const Model model = g.compile();
  EXPECT_EQ(numbers_in(model.run({{"x", array_of(DType::Float32, {2}, {8, 4})}}).at("y")), (Numbers{12, 6, 3}));
  EXPECT_EQ(numbers_in(model.run({{"x", array_of(DType::Float32, {2}, {8, -4})}}).at("y")), (Numbers{-8, 4}));
}

TEST(GraphBuilder, RunsAPassUnderLimits) {
  GraphBuilder g;
  g.output("y", -log(exp(g.input("x", DType::Float32, {2}))) * 2);
  const Pass cancel = [](GraphBuilder&, const Value& value) -> std::optional<Value> {
    if (primitive_of(value) != "log" || primitive_of(operands_of(value)[0]) != "exp") return std::nullopt;
    return operands_of(operands_of(value)[0])[0];
  };
  const auto extensions = std::make_shared<const Extensions>(Extensions{.passes = {cancel}});
  const Model model = g.compile({.limits = {.operations = 1}, .extensions = extensions});
  const NamedArrays inputs{{"x", array_of(DType::Float32, {2}, {1, 1000})}};
  EXPECT_EQ(numbers_in(model.run(inputs).at("y")), (Numbers{-2, -2000}));
  EXPECT_EQ(model.explain(inputs).kernels.size(), 2);
}

}  // namespace
}  // namespace fusile::test
