// Sequences and optionals.
#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;
using flow::Operands;
using Kind = flow::ListOperation::Kind;

// Each is a node of the graph.
constexpr i64 kMostSplitItems = 1 << 16;

flow::Operation listing(std::function<Values(Graph&, const Operands&)> trace = nullptr) {
  return {.trace = std::move(trace), .role = flow::Operation::Role::Listing};
}

Variable position_of(Expansion& node, std::size_t input) {
  if (node.optional_input(input) == flow::kAbsent) return flow::kAbsent;
  return node.add({node.input(input)}, [](Graph& graph, const Operands& in) {
    if (!is_integer(in[0]->dtype()) || !graph.sizes().is_equal(product(in[0]->shape()), 1)) {
      fail("the position must be one integer, got {}{}", name_of(in[0]->dtype()),
           graph.sizes().describe(in[0]->shape()));
    }
    return reshape(cast(*in[0], DType::Int64), {});
  });
}

Variables on_list(Expansion& node, Kind kind, Variables operands) {
  return {node.add_on_list(node.block(), {kind}, std::move(operands))};
}

Variables expand_construct(Expansion& node) {
  const auto items = [](Call& call) {
    call.disregard("dtype");  // The items tell it.
    return call.inputs();
  };
  return node.add_node(items, {}, listing());
}

Variables expand_at(Expansion& node) {
  static_cast<void>(node.input(1));
  return on_list(node, Kind::At, {node.input(0), position_of(node, 1)});
}

Values import_split_to_sequence(Call& call) {
  const Value x = call.input(0);
  const i64 axis = call.integer("axis", 0);
  const std::optional<Value> given = call.optional_input(1);
  const bool keeps_axis = call.flag("keepdims", true) || given;
  if (given && given->rank() > 0) return split(x, axis, as_sizes(*given));
  const Expr length = given ? call.size_input(1) : 1;
  if (!x.sizes().is_at_most(1, length)) fail("the parts cannot have the length {}", x.sizes().describe(length));
  const i64 count = x.sizes().pin(ceil_div(x.size(axis), length));
  if (count > kMostSplitItems) fail("a split into {} parts is above the limit of {}", count, kMostSplitItems);
  Values items;
  for (i64 i = 0; i < count; ++i) {
    const Value item = narrow(x, axis, length * i, i + 1 < count ? length : x.size(axis) - (length * i));
    items.push_back(keeps_axis ? item : squeeze(item, {axis}));
  }
  return items;
}

Variables expand_concat_from_sequence(Expansion& node) {
  Call& call = node.call();
  return {node.add_on_list(node.block(), {call.flag("new_axis") ? Kind::Stack : Kind::Concat, call.integer("axis")},
                           {node.input(0)})};
}

Variables expand_map(Expansion& node) {
  const GraphProto& graph = node.call().subgraph("body");
  Variables operands{on_list(node, Kind::Length, {node.input(0)}).front(), flow::kAbsent};
  flow::Loop loop{.carried = graph.outputs.size()};
  flow::Block& body = loop.body;
  const Variable trip = body.parameters.emplace_back(node.add_variable());
  Variables arguments;
  for (std::size_t i = 0; i < node.inputs().size(); ++i) {
    arguments.push_back(node.add_on_list(body, {Kind::AtOrSelf}, {node.input(i), trip}));
  }
  body.results = {flow::kAbsent};
  for (const Variable item : node.add_subgraph(body, graph, arguments)) {
    operands.push_back(node.add({}, listing([](Graph&, const Operands&) { return Values(); }), 1).front());
    const Variable so_far = body.parameters.emplace_back(node.add_variable());
    body.results.push_back(node.add_on_list(body, {Kind::Insert}, {so_far, flow::kAbsent, item}));
  }
  return node.add(std::move(operands), std::move(loop), graph.outputs.size());
}

Variables expand_optional(Expansion& node) {
  node.call().disregard("type");
  return node.optional_input(0) != flow::kAbsent ? Variables{node.input(0)} : on_list(node, Kind::Absent, {});
}

Variables expand_has_element(Expansion& node) { return on_list(node, Kind::IsPresent, expand_optional(node)); }

/// An optional that is empty fails whatever takes its element.
Variables pass_on(Expansion& node) { return {node.input(0)}; }

}  // namespace

const Operators kSequenceOperators{
    {"ConcatFromSequence", 11, 1, 1, expand_concat_from_sequence},
    {"Identity", 1, 1, 1, pass_on},
    {"Optional", 15, 0, 1, expand_optional},
    {"OptionalGetElement", 15, 1, 1, pass_on},
    {"OptionalHasElement", 15, 0, 1, expand_has_element},
    {"SequenceAt", 11, 2, 2, expand_at},
    {"SequenceConstruct", 11, 1, kAnyNumber, expand_construct},
    {"SequenceEmpty", 11, 0, 0, expand_construct},
    {"SequenceErase", 11, 1, 2,
     [](Expansion& node) { return on_list(node, Kind::Erase, {node.input(0), position_of(node, 1)}); }},
    {"SequenceInsert", 11, 2, 3,
     [](Expansion& node) { return on_list(node, Kind::Insert, {node.input(0), position_of(node, 2), node.input(1)}); }},
    {"SequenceLength", 11, 1, 1, [](Expansion& node) { return on_list(node, Kind::Length, {node.input(0)}); }},
    {"SequenceMap", 17, 1, kAnyNumber, expand_map},
    {"SplitToSequence", 11, 1, 2,
     [](Expansion& node) { return node.add_node(import_split_to_sequence, {}, listing()); }},
};

}  // namespace fusile::onnx
