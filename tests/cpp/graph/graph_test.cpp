// The type rules, the verifier, the printer and the rewriter.
#include "graph_fixture.h"

namespace fusile::test {
namespace {

using TypeRules = GraphFixture;
using Verifier = GraphFixture;
using Printing = GraphFixture;
using Rewriter = GraphFixture;

Type shaped(Shape shape) { return {.shape = std::move(shape)}; }

TEST_F(TypeRules, RefuseBadLeaves) {
  EXPECT_REFUSED(graph.add_input("x", {DType::Int4, {2}}), "int4 is not supported");
  EXPECT_REFUSED(graph.add_input("x", shaped({2, -1})), "negative size");
  EXPECT_REFUSED(graph.add_input("x", shaped(Shape(kMaxRank + 1, 1))), "rank 13");
  EXPECT_REFUSED(graph.add_input("x", shaped({kMaxSize, kMaxSize})), "too large");
  EXPECT_REFUSED(add(Op::Sizes, {}, SizeList{{1, 2}}, shaped({3})), "2 values do not fill");
  EXPECT_REFUSED(add(Op::Iota, {}, Axis{1}, shaped({3})), "axis 1 is out of range");
  EXPECT_REFUSED(add(Op::Iota, {}, {}, shaped({3})), "attributes");
  EXPECT_EQ(graph.size(), 0);
}

TEST_F(TypeRules, ElementwiseOperandsAgree) {
  const auto x = input({2, 3});
  const auto whole = input({2, 3}, {1}, DType::Int32);
  const auto truth = add(Op::Less, {x, x});
  EXPECT_EQ(truth.dtype(), DType::Bool);
  EXPECT_EQ(add(Op::Select, {truth, whole, whole}).dtype(), DType::Int32);
  EXPECT_EQ(add(Op::Bitcast, {x}, {}, {DType::UInt32, {}}).shape(), (Shape{2, 3}));
  EXPECT_REFUSED(add(Op::Add, {x}), "expected 2 operands, got 1");
  EXPECT_REFUSED(add(Op::Add, {x, input({3})}), "add: shapes differ: [2, 3] and [3]");
  EXPECT_REFUSED(add(Op::Add, {x, whole}), "float32 and int32");
  EXPECT_REFUSED(add(Op::Add, {truth, truth}), "bool");
  EXPECT_REFUSED(add(Op::Exp, {whole}), "int32");
  EXPECT_REFUSED(add(Op::And, {x, x}), "float32");
  EXPECT_REFUSED(add(Op::Select, {x, x, x}), "must be bool");
  EXPECT_REFUSED(add(Op::Bitcast, {x}, {}, {DType::Int64, {}}), "width");
  EXPECT_REFUSED(add(Op::Cast, {x}, {}, {DType::Int4, {}}), "int4");
}

TEST_F(TypeRules, ViewsStayInsideTheirOperands) {
  const auto x = input({2, 6});
  const auto fill = constant({}, {0});
  EXPECT_EQ(add(Op::Transpose, {x}, Permutation{{1, 0}}).shape(), (Shape{6, 2}));
  EXPECT_EQ(add(Op::Concat, {x, input({2, 1}), x}, Axis{1}).shape(), (Shape{2, 13}));
  EXPECT_NO_THROW(add(Op::Slice, {x}, Strided{{0, 5}, {1, -5}}, shaped({2, 2})));
  EXPECT_NO_THROW(add(Op::Slice, {x}, Strided{{0, 9}, {1, 1}}, shaped({2, 0})));
  EXPECT_NO_THROW(add(Op::Pad, {x, fill}, Strided{{0, 1}, {1, 2}}, shaped({2, 12})));
  EXPECT_REFUSED(add(Op::Reshape, {x}, {}, shaped({5})), "different numbers of elements");
  EXPECT_REFUSED(add(Op::Transpose, {x}, Permutation{{1, 1}}), "twice");
  EXPECT_REFUSED(add(Op::Broadcast, {x}, {}, shaped({4, 6})), "does not broadcast");
  EXPECT_REFUSED(add(Op::Slice, {x}, (Strided{{0, 1}, {1, 5}}), shaped({2, 2})), "do not lie within axis 1");
  EXPECT_REFUSED(add(Op::Slice, {x}, (Strided{{0, 4}, {1, -5}}), shaped({2, 2})), "do not lie within axis 1");
  EXPECT_REFUSED(add(Op::Slice, {x}, (Strided{{0, 0}, {1, 0}}), shaped({2, 2})), "cannot be 0");
  EXPECT_REFUSED(add(Op::Pad, {x, fill}, (Strided{{0, 1}, {1, 2}}), shaped({2, 11})), "do not lie within");
  EXPECT_REFUSED(add(Op::Pad, {x, x}, (Strided{{0, 0}, {1, 1}}), shaped({2, 6})), "scalar");
  EXPECT_REFUSED(add(Op::Concat, {x, input({3, 6})}, Axis{1}), "on axis 1 only");
  EXPECT_REFUSED(add(Op::Concat, {}, Axis{0}), "at least one");
}

TEST_F(TypeRules, GatherNeedsSomethingToRead) {
  const auto indices = input({4, 3}, {0}, DType::Int64);
  const GatherAxes rows{{GatherAxes::kIndexed, 1}};
  EXPECT_EQ(add(Op::Gather, {input({9, 3}), indices}, rows).shape(), (Shape{4, 3}));
  EXPECT_NO_THROW(add(Op::Gather, {input({0, 3}), input({0, 3}, {0}, DType::Int64)}, rows));
  EXPECT_REFUSED(add(Op::Gather, {input({0, 3}), indices}, rows), "is empty");
  EXPECT_REFUSED(add(Op::Gather, {input({9, 2}), indices}, rows), "longer than");
  EXPECT_REFUSED(add(Op::Gather, {input({9, 3}), input({4, 3})}, rows), "must be integers");
  EXPECT_REFUSED(add(Op::Gather, {input({9, 3}), indices, indices}, rows), "index tensors");
}

TEST_F(TypeRules, ReductionsAndWindows) {
  const auto x = input({0, 9});
  EXPECT_EQ(add(Op::Reduce, {x}, Reduction{Reducer::Max, {0}}).shape(), (Shape{1, 9}));
  EXPECT_EQ(add(Op::Reduce, {x}, Reduction{Reducer::ArgMin, {1}}).dtype(), DType::Int64);
  EXPECT_EQ(add(Op::WindowReduce, {x}, Window{Reducer::Sum, {1, 3}, {1, 2}, {1, 2}}).shape(), (Shape{0, 3}));
  EXPECT_REFUSED(add(Op::Reduce, {x}, (Reduction{Reducer::ArgMax, {0}})), "empty axis");
  EXPECT_REFUSED(add(Op::Reduce, {x}, (Reduction{Reducer::Sum, {1, 0}})), "ascending");
  EXPECT_REFUSED(add(Op::WindowReduce, {x}, (Window{Reducer::Sum, {1, 4}, {1, 1}, {1, 3}})), "spans 10");
  EXPECT_REFUSED(add(Op::WindowReduce, {x}, (Window{Reducer::Sum, {1, 1}, {1, 0}, {1, 1}})), "positive");
}

TEST_F(TypeRules, Contractions) {
  const auto a = input({5, 2, 3});
  EXPECT_EQ(add(Op::Dot, {a, input({3, 7, 2})}, DotAxes{{1}, {2}, {2}, {0}}).shape(), (Shape{2, 5, 7}));
  EXPECT_REFUSED(add(Op::Dot, {a, input({4, 7})}, (DotAxes{{}, {}, {2}, {0}})),
                 "inner dimensions differ: [5, 2, 3] × [4, 7]");
  EXPECT_REFUSED(add(Op::Dot, {a, a}, (DotAxes{{0}, {0}, {0}, {0}})), "twice");
  const auto image = input({1, 4, 9, 8});
  const ConvolutionSteps steps{{2, 1}, {1, 2}, 2};
  EXPECT_EQ(add(Op::Convolution, {image, input({6, 2, 3, 3})}, steps).shape(), (Shape{1, 6, 4, 4}));
  EXPECT_REFUSED(add(Op::Convolution, {image, input({6, 4, 3, 3})}, steps), "2 groups");
  EXPECT_REFUSED(add(Op::Convolution, {image, input({5, 2, 3, 3})}, steps), "2 groups");
  EXPECT_REFUSED(add(Op::Convolution, {image, input({6, 2, 3, 5})}, steps), "does not fit axis 3");
}

TEST_F(TypeRules, GuardOnlyWhatValidityNeeds) {
  const Expr a = size("a", 4);
  const Expr b = size("b", 4);
  const auto x = add(Op::Broadcast, {add(Op::Add, {input({a}), input({b})})}, {}, shaped({2, a}));
  add(Op::WindowReduce, {x}, Window{Reducer::Max, {1, 3}, {1, 1}, {1, 1}});
  EXPECT_TRUE(graph.sizes().bind({3, 3}));
  EXPECT_TRUE(graph.sizes().bind({1000, 1000}));
  EXPECT_FALSE(graph.sizes().bind({4, 5}));
  EXPECT_FALSE(graph.sizes().bind({2, 2}));
}

TEST_F(TypeRules, WithoutHintsRefuseOnlyWhatIsCertainlyWrong) {
  const Expr n = graph.sizes().add_size("n", std::nullopt);
  const ops::Value x{&graph, graph.add_input("x", shaped({n}))};
  EXPECT_NO_THROW(add(Op::Slice, {x}, Strided{{2}, {1}}, shaped({3})));
  EXPECT_REFUSED(add(Op::Slice, {x}, (Strided{{n}, {1}}), shaped({3})), "3 positions from n");
  EXPECT_REFUSED(add(Op::Reshape, {x}, {}, shaped({n, 2})), "[n] and [n, 2]");
}

TEST_F(Verifier, ChecksLayouts) {
  const auto x = input({2, 3});
  const auto inner = -x;
  const auto result = exp(inner);
  output(result);
  graph.set_layout(inner.id, {1, 0});
  EXPECT_NO_THROW(verify(graph));
  const auto verify_with = [&](ops::Value value, std::vector<int> layout) {
    Graph copy = graph;
    copy.set_layout(value.id, std::move(layout));
    verify(copy);
  };
  EXPECT_REFUSED(verify_with(inner, {1, 1}), "%1 (neg): the layout [1, 1] is not a permutation");
  EXPECT_REFUSED(verify_with(x, {1, 0}), "row-major");
  EXPECT_REFUSED(verify_with(result, {1, 0}), "output \"y0\" is not row-major");
}

TEST_F(Verifier, ChecksTheListsOfInputsAndOutputs) {
  const auto x = input({2});
  graph.add_output("y", x.id);
  graph.add_output("y", x.id);
  EXPECT_REFUSED(verify(graph), "two outputs are named \"y\"");
  add(Op::Input, {}, InputPosition{0}, shaped({2}));
  EXPECT_REFUSED(verify(graph), "not input 0");
}

TEST_F(Printing, ShowsEveryPartOfANode) {
  const auto x = input({size("n", 2), 3});
  graph.set_origin(std::make_shared<const Origin>(Origin{"head", "Gemm"}));
  const auto product = matmul(x, constant({3, 3}, counting(9)));
  graph.set_origin(nullptr);
  graph.set_layout(product.id, {1, 0});
  output(ops::sum(product, {1}));
  EXPECT_EQ(to_string(graph), R"(%0 = input "x0" : float32[s0, 3]
%1 = constant {0, 1, 2, 3, 4, 5, 6, 7, …} : float32[3, 3]  # head
%2 = dot %0 %1 batch=[]×[] contracted=[1]×[0] : float32[s0, 3] layout=[1, 0]  # head
%3 = reduce %2 sum axes=[1] : float32[s0, 1]
output "y0" = %3
)");
}

TEST_F(Rewriter, GivesNewNodesTheOriginOfTheOld) {
  const auto x = input({2});
  graph.set_origin(std::make_shared<const Origin>(Origin{"minus", "Neg"}));
  output(-x);
  const Graph result = rewrite(graph, [](Graph& target, const Node& node, NodeId) {
    return (ops::Value{&target, node.operands.front()} * -1).id;
  });
  ASSERT_EQ(count_of(result, Op::Mul), 1);
  for (NodeId id = 1; id < result.size(); ++id) EXPECT_EQ(display_name(result[id]), "minus");
}

}  // namespace
}  // namespace fusile::test
