#include "ops/ops.h"

#include <gtest/gtest.h>

#include <limits>
#include <memory>

namespace fusile::ops {
namespace {

/// A graph with one input of shape [batch, length], traced for [2, 10].
class Folding : public testing::Test {
 protected:
  [[nodiscard]] Op op_of(Value value) const { return graph[value.id].op; }
  [[nodiscard]] bool accepts(i64 batch_size, i64 length_size) const {
    return graph.sizes().bind({batch_size, length_size}).has_value();
  }
  Value list(const std::vector<Expr>& values) { return from_sizes(graph, values, {std::ssize(values)}); }

  Graph graph{std::make_shared<SizeEnv>()};
  Expr batch = graph.sizes().add_size("batch", 2);
  Expr length = graph.sizes().add_size("length", 10);
  Value x{&graph, graph.add_input("x", {DType::Float32, {batch, length}})};
};

TEST_F(Folding, SmallConstantsFold) {
  const Value result = sum(list({1, 2, 3}) * 2, {0});
  EXPECT_EQ(op_of(result), Op::Constant);
  EXPECT_EQ(as_integers(result), std::vector<i64>{12});
}

TEST_F(Folding, LargeConstantsAreNotRead) {
  const float only_element = 0;
  const Value weights = constant(graph, Array::borrow(&only_element, DType::Float32, {1 << 20, 1 << 10}));
  EXPECT_EQ(op_of(transpose(weights, {1, 0})), Op::Transpose);
  EXPECT_EQ(op_of(narrow(weights, 0, 5, 1) * 2), Op::Mul);
}

TEST_F(Folding, BroadcastsAreNotInflated) {
  const Value ones = broadcast_to(scalar_like(x, 1), {8, 8});
  EXPECT_EQ(op_of(ones), Op::Broadcast);
  EXPECT_EQ(op_of(ones + ones), Op::Add);
  EXPECT_EQ(op_of(iota(graph, {8}) + 1), Op::Add);
}

TEST_F(Folding, ArithmeticOnSizesGivesExpressionsWithoutGuards) {
  const Value shape = list({batch, -1, length});
  const Value result = flip(where(equal(shape, -1), 1, shape), 0) * 3 / 2;
  EXPECT_EQ(op_of(result), Op::Sizes);
  EXPECT_EQ(as_sizes(result), (Shape{floor_div(length * 3, 2), 1, floor_div(batch * 3, 2)}));
  EXPECT_TRUE(accepts(1, 1));
  EXPECT_TRUE(accepts(500, 7));
}

TEST_F(Folding, AnOpenComparisonIsGuardedOnlyWhenItIsNeededAsASize) {
  const Value larger = where(less(list({batch}), list({length})), list({length}), list({batch}));
  EXPECT_TRUE(accepts(9, 3));
  EXPECT_EQ(as_sizes(larger), Shape{length});
  EXPECT_TRUE(accepts(3, 9));
  EXPECT_FALSE(accepts(9, 3));
}

TEST_F(Folding, DivisionOfANegativeSizeTruncates) {
  const Expr quotient = as_sizes(list({batch - length}) / 3).front();
  EXPECT_EQ(evaluate(quotient, graph.sizes().bind({1, 9}).value()), -2);
}

TEST_F(Folding, ACastThatWrapsIsNotSkipped) {
  const Expr wrapped = as_sizes(cast(list({length * 30}), DType::UInt8)).front();
  EXPECT_EQ(evaluate(wrapped, graph.sizes().bind({2, 11}).value()), 330 - 256);
}

TEST_F(Folding, FloatArithmeticOnSizesIsBitExact) {
  const Expr scaled = as_sizes(cast(from_size(graph, length, DType::Float32) * 0.7, DType::Int64)).front();
  for (const i64 size : {10, 30, 90, 101}) {
    EXPECT_EQ(evaluate(scaled, graph.sizes().bind({2, size}).value()),
              static_cast<i64>(static_cast<float>(size) * 0.7F));
  }
}

TEST_F(Folding, SizesCannotDependOnData) { EXPECT_THROW(as_sizes(cast(x, DType::Int64)), Error); }

TEST_F(Folding, SlicesToTheExtremesOfInt64NeedNoGuard) {
  using Limits = std::numeric_limits<i64>;
  EXPECT_EQ(slice(x, 1, 1, Limits::max()).size(1), length - 1);
  EXPECT_EQ(slice(x, 1, Limits::max(), Limits::min(), -1).size(1), length);
  EXPECT_EQ(slice(x, 1, -1, Limits::min(), Limits::min()).size(1), 1);
  EXPECT_TRUE(accepts(1, 1));
}

TEST(WithoutHints, ASliceIsClampedByAnExpression) {
  Graph graph(std::make_shared<SizeEnv>());
  const Expr length = graph.sizes().add_size("length", std::nullopt);
  const Value x{&graph, graph.add_input("x", {DType::Float32, {length}})};
  const Expr size = slice(x, 0, 2, -1).size(0);
  for (const i64 given : {0, 2, 3, 10}) EXPECT_EQ(evaluate(size, {&given, 1}), std::max<i64>(given - 3, 0));
}

}  // namespace
}  // namespace fusile::ops
