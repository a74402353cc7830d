// The interpreter, against values worked out by hand.
#include "graph_fixture.h"

namespace fusile::test {
namespace {

class Reference : public GraphFixture {
 protected:
  ops::Value list(const Numbers& numbers, DType dtype = DType::Float32) {
    return input({std::ssize(numbers)}, numbers, dtype);
  }
  Numbers apply(Op op, DType dtype, const Numbers& a, const Numbers& b) {
    return value_of(add(op, {list(a, dtype), list(b, dtype)}));
  }
};

TEST_F(Reference, Views) {
  const Expr rows = size("rows", 2);
  const auto x = input({rows, 3}, counting(6));
  EXPECT_EQ(value_of(ops::transpose(x, {1, 0})), (Numbers{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(value_of(ops::slice(x, 1, 2, -9, -2)), (Numbers{2, 0, 5, 3}));
  EXPECT_EQ(value_of(ops::broadcast_to(input({2, 1}, {7, 8}), {2, 2, 2})), (Numbers{7, 7, 8, 8, 7, 7, 8, 8}));
  EXPECT_EQ(value_of(ops::pad(list({1, 2}), {{1, 2, 1}}, constant({}, {9}))), (Numbers{9, 1, 9, 2, 9, 9}));
  EXPECT_EQ(value_of(ops::concat({x, input({2, 0}), input({2, 1}, {8, 9})}, 1)), (Numbers{0, 1, 2, 8, 3, 4, 5, 9}));
  EXPECT_EQ(value_of(ops::iota(graph, {rows, 2}, 0)), (Numbers{0, 0, 1, 1}));
  EXPECT_EQ(value_of(ops::from_sizes(graph, {rows * 5, 1}, {2})), (Numbers{10, 1}));
}

TEST_F(Reference, IntegersWrapAndNeverTrap) {
  EXPECT_EQ(apply(Op::Add, DType::Int8, {127, -128}, {1, -1}), (Numbers{-128, 127}));
  EXPECT_EQ(apply(Op::Div, DType::Int64, {-7, 7, -0x1p63}, {2, 0, -1}), (Numbers{-3, 0, -0x1p63}));
  EXPECT_EQ(apply(Op::Rem, DType::Int64, {-7, 7, -0x1p63}, {2, 0, -1}), (Numbers{-1, 0, 0}));
  EXPECT_EQ(apply(Op::ShiftLeft, DType::Int8, {1, 1, 1}, {7, 8, -1}), (Numbers{-128, 0, 0}));
  EXPECT_EQ(apply(Op::ShiftRight, DType::Int8, {-8, -8, 8}, {1, 8, -1}), (Numbers{-4, -1, 0}));
  // -1 is the bit pattern of the largest uint64.
  EXPECT_EQ(apply(Op::Less, DType::UInt64, {1, -1}, {-1, 1}), (Numbers{1, 0}));
  EXPECT_EQ(apply(Op::Div, DType::UInt64, {-1}, {0x1p62}), (Numbers{3}));
  EXPECT_EQ(value_of(~list({0, 5}, DType::UInt8)), (Numbers{255, 250}));
  EXPECT_EQ(value_of(~list({0, 1}, DType::Bool)), (Numbers{1, 0}));
}

TEST_F(Reference, FloatsKeepTheirSpecialValues) {
  expect_numbers(apply(Op::Max, DType::Float32, {kNaN, 1, -kInf}, {1, kNaN, 2}), {kNaN, kNaN, 2});
  expect_numbers(apply(Op::Min, DType::Float32, {kNaN, 1, -kInf}, {1, kNaN, 2}), {kNaN, kNaN, -kInf});
  expect_numbers(apply(Op::NotEqual, DType::Float32, {kNaN, 0}, {kNaN, -0.0}), {1, 0});
  expect_numbers(value_of(add(Op::Round, {list({0.5, 1.5, 2.5, -0.5})})), {0, 2, 2, -0.0});
}

TEST_F(Reference, Casts) {
  const auto x = list({kNaN, -kInf, -1.9, 0.5, 255.9, 3e9});
  EXPECT_EQ(value_of(ops::cast(x, DType::Int32)), (Numbers{0, -0x1p31, -1, 0, 255, 0x1p31 - 1}));
  EXPECT_EQ(value_of(ops::cast(x, DType::UInt8)), (Numbers{0, 0, 0, 0, 255, 255}));
  EXPECT_EQ(value_of(ops::cast(x, DType::Bool)), (Numbers{1, 1, 1, 1, 1, 1}));
  EXPECT_EQ(value_of(ops::cast(list({256, 0}, DType::Int32), DType::Bool)), (Numbers{1, 0}));
  EXPECT_EQ(value_of(ops::cast(list({-1}, DType::UInt64), DType::Float32)), (Numbers{0x1p64}));
  EXPECT_EQ(value_of(ops::bitcast(list({1}), DType::Int32)), (Numbers{0x3f800000}));
  // Just above a tie between two float32 values, but the tie itself once it is a double.
  const auto above_tie = list({0x1p60 + 0x1p36}, DType::Int64) + 1;
  EXPECT_EQ(value_of(ops::cast(above_tie, DType::Float32)), (Numbers{0x1p60 + 0x1p37}));
}

TEST_F(Reference, RoundsWhereItIsAskedTo) {
  const auto x = list({2048}, DType::Float16);
  const auto difference = (x + 1) - x;
  EXPECT_EQ(value_of(difference), (Numbers{1}));
  EXPECT_EQ(value_of(graph, difference.id, reference::Rounding::AtEveryNode), (Numbers{0}));
  EXPECT_EQ(value_of(ops::cast(ops::widen(x) + 1, DType::Float16) - x), (Numbers{0}));
}

TEST_F(Reference, Gather) {
  const auto table = input({3, 2}, counting(6));
  EXPECT_EQ(value_of(ops::take(table, list({2, -3}, DType::Int32), 0)), (Numbers{4, 5, 0, 1}));
  EXPECT_EQ(value_of(ops::gather_nd(table, input({2, 2}, {1, 1, -1, 0}, DType::Int64))), (Numbers{3, 4}));
  graph.set_origin(std::make_shared<const Origin>(Origin{"embed", "Gather"}));
  EXPECT_REFUSED(value_of(ops::take(table, list({3}, DType::Int64), 0)), "\"embed\": the index 3 is out of range");
  EXPECT_REFUSED(value_of(ops::take(table, list({-4}, DType::Int64), 0)), "index -4");
  EXPECT_REFUSED(value_of(ops::take(table, list({-1}, DType::UInt64), 0)), "index 18446744073709551615");
}

TEST_F(Reference, Reductions) {
  const auto x = input({2, 2, 2}, counting(8));
  EXPECT_EQ(value_of(ops::sum(x, {0, 2})), (Numbers{10, 18}));
  EXPECT_EQ(value_of(ops::reduce(x, Reducer::Product, {1})), (Numbers{0, 3, 24, 35}));
  EXPECT_EQ(value_of(ops::reduce(input({1, 0}), Reducer::Max, {1})), (Numbers{-kInf}));
  EXPECT_EQ(value_of(ops::sum(list({200, 100}, DType::UInt8), {0})), (Numbers{44}));
  const auto rows = input({2, 4}, {1, 5, 5, 1, 9, kNaN, 0, kNaN});
  EXPECT_EQ(value_of(ops::reduce(rows, Reducer::ArgMax, {1})), (Numbers{1, 1}));
  EXPECT_EQ(value_of(ops::reduce(rows, Reducer::ArgMin, {1})), (Numbers{0, 1}));
  EXPECT_EQ(value_of(ops::pool(list(counting(7)), Reducer::Sum, {{.size = 2, .stride = 2, .dilation = 3}})),
            (Numbers{3, 7}));
}

TEST_F(Reference, Dot) {
  const auto a = input({2, 3}, counting(6));
  EXPECT_EQ(value_of(ops::matmul(a, input({3, 2}, counting(6)))), (Numbers{10, 13, 28, 40}));
  EXPECT_EQ(value_of(ops::dot_general(a, a, {{1}, {1}, {0}, {0}})), (Numbers{9, 17, 29}));
  EXPECT_EQ(value_of(ops::matmul(input({1, 0}), input({0, 2}))), (Numbers{0, 0}));
  EXPECT_EQ(value_of(ops::matmul(list({100, 100}, DType::Int8), list({2, 1}, DType::Int8))), (Numbers{44}));
}

TEST_F(Reference, Convolution) {
  const auto square = input({1, 1, 3, 3}, counting(9));
  EXPECT_EQ(value_of(ops::convolution(square, input({1, 1, 2, 2}, {1, 0, 0, 10}), {{}, {}})),
            (Numbers{40, 51, 73, 84}));
  const auto lines = input({2, 2, 5}, counting(20));
  const auto grouped = ops::convolution(lines, input({2, 1, 2}, {1, 1, 1, -1}), {{.stride = 2, .dilation = 2}}, 2);
  EXPECT_EQ(value_of(grouped), (Numbers{2, 6, -2, -2, 22, 26, -2, -2}));
}

TEST_F(Reference, ComputesOnlyWhatIsWantedAndGoesDeep) {
  ops::Value x = list({0});
  ops::take(x, list({5}, DType::Int64), 0);
  const auto one = list({1});
  for (int i = 0; i < 100'000; ++i) x = add(Op::Add, {x, one});
  EXPECT_EQ(value_of(x), (Numbers{100'000}));
}

}  // namespace
}  // namespace fusile::test
