// What the tests of the graph, the interpreter and the passes share.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "graph/printer.h"
#include "graph/rewriter.h"
#include "graph/verifier.h"
#include "ops/ops.h"
#include "reference/interpreter.h"

namespace fusile::test {

using Numbers = std::vector<double>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

inline Array array_of(DType dtype, const std::vector<i64>& shape, const Numbers& numbers) {
  Array array(dtype, shape);
  for (i64 i = 0; i < array.size(); ++i) write_element(array, i, scalar_of(dtype, numbers.at(i % numbers.size())));
  return array;
}

inline Numbers numbers_in(const Array& array) {
  Numbers numbers;
  for (i64 i = 0; i < array.size(); ++i) {
    numbers.push_back(std::visit([](auto value) { return static_cast<double>(value); }, read_element(array, i)));
  }
  return numbers;
}

/// 0, 1, 2, …
inline Numbers counting(int count) {
  Numbers numbers(count);
  for (int i = 0; i < count; ++i) numbers[i] = i;
  return numbers;
}

/// NaNs, infinities and the signs of zeros must agree exactly.
inline void expect_numbers(const Numbers& found, const Numbers& expected, double tolerance = 0) {
  ASSERT_EQ(found.size(), expected.size());
  double peak = 0;
  for (const double number : expected) peak = std::isfinite(number) ? std::max(peak, std::fabs(number)) : peak;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const bool same = std::isnan(expected[i])
                          ? std::isnan(found[i])
                          : found[i] == expected[i] && std::signbit(found[i]) == std::signbit(expected[i]);
    const bool close = std::isfinite(expected[i]) &&
                       std::fabs(found[i] - expected[i]) < tolerance * (std::min(peak, 1.0) + std::fabs(expected[i]));
    EXPECT_TRUE(same || close) << "element " << i << " is " << found[i] << ", expected " << expected[i];
  }
}

/// The message of the Error that `action` throws; empty if it throws none.
inline std::string error_from(const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

#define EXPECT_REFUSED(statement, fragment) \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, fragment, ::fusile::test::error_from([&] { statement; }))

/// How many live nodes apply `op`.
inline int count_of(const Graph& graph, Op op) {
  const std::vector<int> uses = count_uses(graph);
  int count = 0;
  for (NodeId id = 0; id < graph.size(); ++id) count += uses[id] != 0 && graph[id].op == op ? 1 : 0;
  return count;
}

/// A graph, with a value for each of its inputs and sizes.
class GraphFixture : public ::testing::Test {
 protected:
  Expr size(const std::string& name, i64 value) {
    size_values.push_back(value);
    return graph.sizes().add_size(name, value);
  }

  /// `numbers` repeat until they fill the shape.
  ops::Value input(const Shape& shape, const Numbers& numbers = {0.5, -1.25, 2, 3.5, -0.75, 1, -4},
                   DType dtype = DType::Float32) {
    std::vector<i64> extents;
    for (const Expr& extent : shape) extents.push_back(evaluate(extent, size_values));
    inputs.push_back(array_of(dtype, extents, numbers));
    return {&graph, graph.add_input("x" + std::to_string(inputs.size() - 1), {dtype, shape})};
  }

  ops::Value constant(const std::vector<i64>& shape, const Numbers& numbers, DType dtype = DType::Float32) {
    return ops::constant(graph, array_of(dtype, shape, numbers));
  }

  /// Adds the node as it is, without folding.
  ops::Value add(Op op, const std::vector<ops::Value>& operands, Attributes attributes = {}, Type type = {}) {
    Node node{.op = op, .attributes = std::move(attributes), .type = std::move(type)};
    for (const ops::Value operand : operands) node.operands.push_back(operand.id);
    return {&graph, graph.add(std::move(node))};
  }

  void output(ops::Value value) { graph.add_output("y" + std::to_string(graph.outputs().size()), value.id); }

  Numbers value_of(const Graph& source, NodeId id,
                   reference::Rounding rounding = reference::Rounding::WhereSeen) const {
    return numbers_in(reference::evaluate(source, {&id, 1}, inputs, size_values, rounding).front());
  }
  Numbers value_of(ops::Value value) const { return value_of(graph, value.id); }

  /// Runs a pass, and checks that its result is valid and computes what the graph does.
  Graph checked(Graph (*pass)(const Graph&), double tolerance = 0) const {
    Graph result = pass(graph);
    SCOPED_TRACE(to_string(graph) + "became\n" + to_string(result));
    verify(result);
    EXPECT_EQ(result.inputs().size(), graph.inputs().size());
    for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
      EXPECT_EQ(result.outputs().at(i).name, graph.outputs()[i].name);
      expect_numbers(value_of(result, result.outputs()[i].node), value_of(graph, graph.outputs()[i].node), tolerance);
    }
    return result;
  }

  Graph graph{std::make_shared<SizeEnv>()};
  std::vector<Array> inputs;
  std::vector<i64> size_values;
};

}  // namespace fusile::test
