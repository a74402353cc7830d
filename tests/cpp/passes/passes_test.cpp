// Each pass, checked against the interpreter and for the change that it should make.
#include "graph_fixture.h"
#include "passes/assign_layouts.h"
#include "passes/eliminate_common_subexpressions.h"
#include "passes/eliminate_dead_code.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_constants.h"
#include "passes/simplify_algebra.h"
#include "passes/specialize_sizes.h"

namespace fusile::test {
namespace {

using Passes = GraphFixture;

TEST_F(Passes, SpecializingSpellsEqualSizesAlike) {
  const Expr a = size("a", 3);
  const Expr b = size("b", 3);
  const Expr c = size("c", 2);
  const auto tail = ops::narrow(input({b}), 0, b - c, c);
  output(tail * ops::from_size(graph, c, DType::Float32));
  output(add(Op::Add, {input({a}), input({b})}));
  graph.sizes().pin(c);
  const Graph result = checked(passes::specialize_sizes);
  EXPECT_EQ(to_string(result).find("s1"), std::string::npos);
  EXPECT_EQ(to_string(result).find("s2"), std::string::npos);
  const Graph folded = passes::fold_constants(result);
  EXPECT_EQ(count_of(folded, Op::Sizes) + count_of(folded, Op::Cast), 0);
}

TEST_F(Passes, FoldingLeavesLargeConstants) {
  output(input({2}) + add(Op::Sqrt, {constant({2}, {4, 9})}));
  output(add(Op::Neg, {constant({100, 100}, {1, 2})}));
  const Graph result = checked(passes::fold_constants);
  EXPECT_EQ(count_of(result, Op::Sqrt), 0);
  EXPECT_EQ(count_of(result, Op::Neg), 1);
}

TEST_F(Passes, DeadCodeGoesButInputsStay) {
  exp(input({2}));
  output(-input({2}));
  EXPECT_EQ(checked([](const Graph& source) { return passes::eliminate_dead_code(source); }).size(), 3);
}

TEST_F(Passes, CommonSubexpressionsMerge) {
  const auto x = input({4});
  const auto y = input({4}, {1, 2});
  for (const auto value : {exp(x + y) * 2, exp(y + x) * 2, x - y, y - x, x * 0.0, x * -0.0}) output(value);
  for (const i64 start : {0, 1, 0}) output(ops::narrow(x, 0, start, 2));
  for (const DType dtype : {DType::Int8, DType::UInt8}) output(ops::cast(x, dtype));
  const Graph result = checked(passes::eliminate_common_subexpressions);
  EXPECT_EQ(count_of(result, Op::Exp), 1);
  EXPECT_EQ(count_of(result, Op::Mul), 3);
  EXPECT_EQ(count_of(result, Op::Sub), 2);
  EXPECT_EQ(count_of(result, Op::Slice), 2);
  EXPECT_EQ(count_of(result, Op::Cast), 2);
}

TEST_F(Passes, LargeConstantsMergeOnlyByAddress) {
  const Array weights = array_of(DType::Float32, {10'000}, {1});
  for (const Array& array : {weights, weights, array_of(DType::Float32, {10'000}, {1})}) {
    output(ops::constant(graph, array));
  }
  EXPECT_EQ(count_of(checked(passes::eliminate_common_subexpressions), Op::Constant), 2);
}

class Algebra : public GraphFixture {
 protected:
  ops::Value special_values() { return input({8}, {kNaN, kInf, -kInf, 0, -0.0, 1.5, -3, 1e-20}); }

  Graph simplified(const std::vector<ops::Value>& values, double tolerance = 0) {
    for (const ops::Value value : values) output(value);
    return checked(passes::simplify_algebra, tolerance);
  }

  void expect_only_inputs(const std::vector<ops::Value>& values) {
    const Graph result = simplified(values);
    for (const NamedNode& entry : result.outputs()) EXPECT_EQ(result[entry.node].op, Op::Input) << entry.name;
  }
};

TEST_F(Algebra, IdentitiesVanish) {
  const auto x = special_values();
  const auto n = input({8}, {-1, 0, 5}, DType::Int32);
  const auto truth = input({8}, {0, 1}, DType::Bool);
  const auto yes = constant({}, {1}, DType::Bool);
  expect_only_inputs({x * 1, constant({8}, {1}) * x, x / 1, x - 0, x + -0.0, -(-x), ops::maximum(x, -kInf), n + 0,
                      ops::binary(Op::And, n, -1), truth & yes, truth | ~yes, ops::where(yes, x, -x),
                      ops::where(truth, x, x), add(Op::Cast, {x}, {}, {DType::Float32, {}}),
                      ops::cast(ops::cast(n, DType::Int64), DType::Int32)});
}

TEST_F(Algebra, AMaskThatHidesNothingVanishes) {
  const auto x = input({3, 4});
  const auto rows = ops::iota(graph, {3, 1}, 0);
  const auto visible = ops::broadcast_to(ops::binary(Op::LessEqual, ops::scalar_like(rows, 0), rows), {3, 4});
  expect_only_inputs({ops::where(visible, x, -kInf), ops::where(ops::reduce(visible, Reducer::Max, {1}), x, 0)});
}

TEST_F(Algebra, NearIdentitiesStay) {
  const auto x = special_values();
  const auto n = input({2}, {-1, 300}, DType::Int32);
  const auto round_trip = [](ops::Value value, DType via, DType to) { return ops::cast(ops::cast(value, via), to); };
  const Graph result =
      simplified({x + 0, x * 0, x - x, 1 / x, 0 - x, x / 3, x * constant({8}, {1, 1, 1, 2}),
                  round_trip(x, DType::Float16, DType::Float32), round_trip(n, DType::Int8, DType::Int32),
                  round_trip(n, DType::UInt64, DType::Float32), n / 4});
  EXPECT_EQ(count_of(result, Op::Cast), 6);
  EXPECT_EQ(count_of(result, Op::Div), 3);
}

TEST_F(Algebra, PowersAndDivisionsBecomeCheaper) {
  const auto x = special_values();
  std::vector<ops::Value> values{x / 8, x / -0.25, ops::binary(Op::Pow, x, 2.5)};
  for (const double exponent : {1.0, 2.0, 3.0, 4.0, -1.0, -2.0, 0.5, -0.5}) {
    values.push_back(ops::binary(Op::Pow, x, exponent));
  }
  const Graph result = simplified(values, 1e-7);
  EXPECT_EQ(count_of(result, Op::Pow), 1);
  EXPECT_EQ(result[result.outputs()[0].node].op, Op::Mul);
  EXPECT_EQ(result[result.outputs()[1].node].op, Op::Mul);
}

TEST_F(Algebra, ViewsThatUndoEachOtherVanish) {
  const Expr n = size("n", 2);
  const auto x = input({n, 3, 1}, counting(6));
  expect_only_inputs({ops::reshape(ops::reshape(x, {-1}), {n, 3, 1}),
                      ops::transpose(ops::transpose(x, {1, 2, 0}), {2, 0, 1}), ops::flip(ops::flip(x, 1), 1),
                      ops::concat({input({n, 0, 1}), x}, 1), ops::sum(x, {2}),
                      add(Op::Reduce, {x}, Reduction{Reducer::Max, {}}), ops::pool(x, Reducer::Max, {{}})});
}

TEST_F(Algebra, NeighbouringViewsMerge) {
  const auto square = input({9, 9}, counting(81));
  const auto cube = input({2, 3, 4}, counting(24));
  const Graph result =
      simplified({ops::slice(ops::slice(square, 1, 7, 0, -2), 1, 1, 4, 2), ops::flip(square, 0),
                  ops::transpose(ops::transpose(cube, {1, 0, 2}), {0, 2, 1}), ops::transpose(square, {1, 0}),
                  ops::reshape(ops::broadcast_to(input({1}), {4, 6}), {3, 8})});
  EXPECT_EQ(count_of(result, Op::Slice), 2);
  EXPECT_EQ(count_of(result, Op::Transpose), 2);
  EXPECT_EQ(result[result.outputs().back().node].op, Op::Broadcast);
}

TEST_F(Algebra, ArithmeticComesBeforeABroadcast) {
  const Shape whole{size("n", 2), 3, 4};
  const auto row = ops::broadcast_to(input({4}), whole);
  const auto column = ops::broadcast_to(input({whole[0], 1, 1}), whole);
  const Graph result = simplified({exp(row) + column});
  const Node& last = result[result.outputs().front().node];
  ASSERT_EQ(last.op, Op::Broadcast);
  EXPECT_EQ(result[last.operands.front()].type.shape, (Shape{whole[0], 1, 4}));
}

class BatchNorm : public GraphFixture {
 protected:
  ops::Value convolved() { return ops::convolution(input({2, 2, 5}), constant({3, 2, 3}, {1, -2, 0.5, 3}), {{}}); }
  ops::Value channels(const Numbers& numbers = {2, -3, 0.1}) { return constant({3, 1}, numbers); }

  /// How many multiplications and divisions are left after folding.
  int scalings_left() const {
    const Graph result = checked(passes::fold_batch_norm, 1e-5);
    return count_of(result, Op::Mul) + count_of(result, Op::Div);
  }
};

TEST_F(BatchNorm, MovesOntoConvolutionWeights) {
  const auto vector = [&](const Numbers& numbers) { return constant({3}, numbers); };
  const ops::Affine affine{vector({1, -2, 3}), vector({4, 5, 6})};
  output(ops::relu(ops::batch_norm(convolved() + channels(), vector({1, 2, 3}), vector({4, 5, 6}), affine, 1e-5)));
  EXPECT_EQ(scalings_left(), 0);
  const Graph result = passes::fold_batch_norm(graph);
  EXPECT_EQ(count_of(result, Op::Add) + count_of(result, Op::Sub), 1);
}

TEST_F(BatchNorm, MovesOntoEitherFactorOfADot) {
  output((ops::matmul(input({3, 3}), constant({3, 3}, counting(9))) - 1) / constant({3}, {2, 3, 5}));
  output(channels() * ops::matmul(constant({3, 3}, counting(9)), input({3, 3})));
  EXPECT_EQ(scalings_left(), 0);
}

TEST_F(BatchNorm, LeavesNearMisses) {
  const auto shared = convolved();
  output(shared);
  output(shared * channels());
  output(convolved() * constant({3}, {2, 3, 5}));  // Along the positions, of which there are also three.
  output(convolved() * channels({2, 0, 1}));
  output(convolved() * channels({2, kInf, 1}));
  output(convolved() * input({3, 1}));
  output(channels() / convolved());
  output(ops::convolution(input({2, 2, 5}), input({3, 2, 3}), {{}}) * channels());
  EXPECT_EQ(scalings_left(), 7);
}

class Layouts : public GraphFixture {
 protected:
  using Layout = std::vector<int>;

  ops::Value convolve(ops::Value x) { return ops::convolution(x, constant({4, 4, 1, 1}, {1, -1, 2}), {{}, {}}); }
  ops::Value image() { return input({batch, 4, 3, 5}); }
  Layout layout_of(ops::Value value) const { return checked(passes::assign_layouts)[value.id].layout; }

  const Expr batch = size("batch", 2);
  const Layout channels_last{0, 2, 3, 1};
};

TEST_F(Layouts, FlowForwardFromAConvolution) {
  const auto first = convolve(image());
  const auto pooled = ops::pool(ops::relu(image() + first), Reducer::Max, {{.size = 2, .padding = {1, 0}}});
  const auto joined = ops::concat({ops::narrow(pooled, 1, 0, 2), pooled}, 1);
  const auto swapped = ops::transpose(joined, {1, 0, 2, 3});
  const auto tokens = ops::reshape(first, {batch, 4, 15});
  const auto rows = ops::transpose(tokens, {0, 2, 1});
  const auto flat = ops::reshape(first, {batch, 60});
  for (const auto value : {swapped, rows, flat}) output(-value);
  for (const auto value : {first, pooled, joined}) EXPECT_EQ(layout_of(value), channels_last);
  EXPECT_EQ(layout_of(swapped), (Layout{1, 2, 3, 0}));
  EXPECT_EQ(layout_of(tokens), (Layout{0, 2, 1}));
  EXPECT_EQ(layout_of(rows), Layout{});
  EXPECT_EQ(layout_of(flat), Layout{});
}

TEST_F(Layouts, SurviveAGroupNorm) {
  const auto split = ops::group_norm(convolve(image()), 2, {}, 1e-5);
  output(-split);
  const auto flattened = ops::layer_norm(ops::reshape(convolve(image()), {batch, 2, 30}), {2}, {}, 1e-5);
  const auto restored = ops::reshape(flattened, {batch, 4, 3, 5});
  output(convolve(ops::silu(restored)));
  EXPECT_EQ(layout_of(split), channels_last);
  EXPECT_EQ(layout_of(restored), channels_last);
}

TEST_F(Layouts, FlowBackFromAConvolutionButNotIntoInputsOrOutputs) {
  const auto x = image();
  const auto scaled = x * 2;
  const auto unrelated = exp(image());
  const auto result = convolve(tanh(scaled));
  output(result);
  output(-unrelated);
  EXPECT_EQ(layout_of(scaled), channels_last);
  for (const auto value : {x, unrelated, result}) EXPECT_EQ(layout_of(value), Layout{});
}

}  // namespace
}  // namespace fusile::test
