// If, Loop and Scan.
#include <algorithm>

#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "ops/ops.h"
#include "support/text.h"

namespace fusile::onnx {
namespace {

using namespace ops;
using flow::kAbsent;
using flow::Operands;

/// Exporters give conditions and counts the shape [1] as often as [].
Expansion::Trace scalar_of_type(DType dtype, std::string_view what) {
  return [=](Graph& graph, const Operands& in) {
    if (in[0]->dtype() != dtype || !graph.sizes().is_equal(product(in[0]->shape()), 1)) {
      fail("{} must be one {}, got {}{}", what, name_of(dtype), name_of(in[0]->dtype()),
           graph.sizes().describe(in[0]->shape()));
    }
    return reshape(*in[0], {});
  };
}

/// As many ones as the input has axes by its declaration.
Shape declared_ones(const ValueInfoProto& input) { return Shape(input.shape ? input.shape->size() : 0, 1); }

std::vector<std::optional<TensorInfo>> declared_rows(const GraphProto& body, std::size_t first) {
  std::vector<std::optional<TensorInfo>> rows;
  for (const ValueInfoProto& output : std::span(body.outputs).subspan(first)) {
    rows.emplace_back();
    if (output.data_type == 0 || packed_type(output.data_type)) continue;
    rows.back() = {output.name, computable_type(output.data_type, "a scan output"), output.shape};
  }
  return rows;
}

Variables expand_if(Expansion& node) {
  const Variable condition = node.add({node.input(0)}, scalar_of_type(DType::Bool, "the condition"));
  flow::Branch branch;
  auto& [if_true, if_false] = branch.arms;
  if_true.results = node.add_subgraph(if_true, node.call().subgraph("then_branch"), {});
  if_false.results = node.add_subgraph(if_false, node.call().subgraph("else_branch"), {});
  const std::size_t count = if_true.results.size();
  if (if_false.results.size() != count) fail("its branches have {} and {} outputs", count, if_false.results.size());
  return node.add({condition}, std::move(branch), count);
}

/// As in ONNX Runtime, the body's condition ends the loop even if the node is given none.
Variables expand_loop(Expansion& node) {
  const GraphProto& graph = node.call().subgraph("body");
  const std::size_t carried = std::max<std::size_t>(node.inputs().size(), 2) - 2;
  if (graph.inputs.size() != 2 + carried || graph.outputs.size() < 1 + carried) {
    fail("with {} carried values its body must have {} inputs and at least {} outputs, but has {} and {}", carried,
         2 + carried, 1 + carried, graph.inputs.size(), graph.outputs.size());
  }
  const auto optional_scalar = [&](std::size_t position, DType dtype, std::string_view what) {
    const Variable given = node.optional_input(position);
    return given == kAbsent ? kAbsent : node.add({given}, scalar_of_type(dtype, what));
  };
  Variables operands{optional_scalar(0, DType::Int64, "the trip count"),
                     optional_scalar(1, DType::Bool, "the condition")};

  flow::Loop loop{.carried = carried, .rows = declared_rows(graph, 1 + carried)};
  flow::Block& body = loop.body;
  body.parameters.push_back(node.add_variable());
  const auto trip = [shape = declared_ones(graph.inputs[0])](Graph&, const Operands& in) {
    return reshape(*in[0], shape);
  };
  const auto goes_on = [shape = declared_ones(graph.inputs[1])](Graph& target, const Operands&) {
    return reshape(scalar(target, DType::Bool, 1), shape);
  };
  Variables arguments{node.add(body, {body.parameters.front()}, trip), node.add(body, {}, goes_on)};
  for (std::size_t i = 0; i < carried; ++i) {
    operands.push_back(node.input(2 + i));
    arguments.push_back(body.parameters.emplace_back(node.add_variable()));
  }
  body.results = node.add_subgraph(body, graph, arguments);
  body.results.front() = node.add(body, {body.results.front()}, scalar_of_type(DType::Bool, "the body's condition"));
  return node.add(std::move(operands), std::move(loop), graph.outputs.size() - 1);
}

std::vector<i64> one_for_each(Call& call, std::string_view name, std::size_t count) {
  std::vector<i64> values = call.integers(name, std::vector<i64>(count));
  if (values.size() != count) fail("{} must have {} entries, but has {}", name, count, values.size());
  return values;
}

Value common_length(Graph& graph, const Operands& scanned) {
  for (const std::optional<Value>& other : scanned) {
    if (graph.sizes().is_equal(other->size(0), scanned.front()->size(0))) continue;
    fail("the scanned inputs have the lengths {}",
         join(scanned, ", ", [&](const std::optional<Value>& x) { return graph.sizes().describe(x->size(0)); }));
  }
  return from_size(graph, scanned.front()->size(0));
}

Variables add_scan(Expansion& node, flow::Block& block, const Variables& inputs, std::string_view directions) {
  Call& call = node.call();
  const GraphProto& graph = call.subgraph("body");
  const i64 count = call.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(inputs)) {
    fail("num_scan_inputs is {}, but it has {} inputs", count, inputs.size());
  }
  const std::size_t carried = inputs.size() - count;
  if (graph.outputs.size() < carried) {
    fail("its body must have at least {} outputs, but has {}", carried, graph.outputs.size());
  }
  const std::vector<i64> input_axes = one_for_each(call, "scan_input_axes", count);
  const std::vector<i64> input_directions = one_for_each(call, directions, count);
  const std::vector<i64> output_axes = one_for_each(call, "scan_output_axes", graph.outputs.size() - carried);
  const std::vector<i64> output_directions = one_for_each(call, "scan_output_directions", output_axes.size());

  Variables scanned;
  for (i64 i = 0; i < count; ++i) {
    const auto in_order = [axis = input_axes[i], backwards = input_directions[i] != 0](Graph&, const Operands& in) {
      const Value rows = move_axis(*in[0], axis, 0);
      return backwards ? flip(rows, 0) : rows;
    };
    scanned.push_back(node.add(block, {inputs[carried + i]}, in_order));
  }
  Variables operands{node.add(block, scanned, common_length), kAbsent};
  for (std::size_t i = 0; i < carried; ++i) operands.push_back(inputs[i]);
  operands.insert(operands.end(), scanned.begin(), scanned.end());

  flow::Loop loop{.carried = carried, .rows = declared_rows(graph, carried)};
  flow::Block& body = loop.body;
  for (std::size_t i = 0; i <= inputs.size(); ++i) body.parameters.push_back(node.add_variable());
  body.results = node.add_subgraph(body, graph, {body.parameters.begin() + 1, body.parameters.end()});
  body.results.insert(body.results.begin(), kAbsent);
  Variables results = node.add(block, std::move(operands), std::move(loop), graph.outputs.size());
  for (std::size_t i = 0; i < output_axes.size(); ++i) {
    const auto in_place = [axis = output_axes[i], backwards = output_directions[i] != 0](Graph&, const Operands& in) {
      return move_axis(backwards ? flip(*in[0], 0) : *in[0], 0, axis);
    };
    results[carried + i] = node.add(block, {results[carried + i]}, in_place);
  }
  return results;
}

/// Before opset 9, every input and output has a batch as its first axis.
Variables expand_batched_scan(Expansion& node) {
  if (node.optional_input(0) != kAbsent) fail("sequence_lens is not supported");
  Variables batched;
  for (std::size_t i = 1; i < node.inputs().size(); ++i) batched.push_back(node.input(i));
  Variables operands{node.add(batched, common_length), kAbsent};
  operands.insert(operands.end(), batched.begin(), batched.end());
  flow::Loop loop;
  flow::Block& body = loop.body;
  while (body.parameters.size() <= batched.size()) body.parameters.push_back(node.add_variable());
  body.results = add_scan(node, body, {body.parameters.begin() + 1, body.parameters.end()}, "directions");
  const std::size_t count = body.results.size();
  loop.rows.resize(count);
  body.results.insert(body.results.begin(), kAbsent);
  return node.add(std::move(operands), std::move(loop), count);
}

Variables expand_scan(Expansion& node) {
  for (std::size_t i = 0; i < node.inputs().size(); ++i) static_cast<void>(node.input(i));
  return add_scan(node, node.block(), node.inputs(), "scan_input_directions");
}

}  // namespace

const Operators kControlFlowOperators{
    {"If", 1, 1, 1, expand_if},
    {"Loop", 1, 0, kAnyNumber, expand_loop},
    {"Scan", 8, 2, kAnyNumber, expand_batched_scan},
    {"Scan", 9, 1, kAnyNumber, expand_scan},
};

}  // namespace fusile::onnx
