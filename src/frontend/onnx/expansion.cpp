#include "frontend/onnx/expansion.h"

#include <unordered_map>
#include <utility>

#include "flow/readings.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/packed_types.h"
#include "ops/ops.h"
#include "ops/random.h"

namespace fusile::onnx {
namespace {

void require_outputs(const NodeProto& node, std::size_t count) {
  for (std::size_t position = count; position < node.outputs.size(); ++position) {
    if (!node.outputs[position].empty())
      fail("its output {}, \"{}\", is not supported", position, node.outputs[position]);
  }
}

}  // namespace

/// The named values of one ONNX graph.
class Scope {
 public:
  Scope(flow::Script& script, flow::Block& block, const GraphProto& proto, const Opsets& opsets, Scope* outer)
      : script_(script), block_(block), proto_(proto), opsets_(opsets), outer_(outer) {}

  [[nodiscard]] flow::Script& script() const { return script_; }
  [[nodiscard]] flow::Block& block() const { return block_; }
  [[nodiscard]] const Opsets& opsets() const { return opsets_; }

  /// Returns the outputs.
  Variables write(const Variables& arguments) {
    if (arguments.size() != proto_.inputs.size()) {
      fail("its subgraph must take {} inputs, but takes {}", arguments.size(), proto_.inputs.size());
    }
    for (std::size_t i = 0; i < arguments.size(); ++i) variables_.emplace(proto_.inputs[i].name, arguments[i]);
    for (const NodeProto& node : proto_.nodes) {
      try {
        write_node(node);
      } catch (const Error& error) {
        fail("{}: {}", describe(node), error.what());
      }
    }
    Variables outputs;
    outputs.reserve(proto_.outputs.size());
    for (const ValueInfoProto& output : proto_.outputs) outputs.push_back(find(output.name));
    return outputs;
  }

  /// The script's entropy, and the trip of each loop around here.
  Variables sources_of_chance() {
    if (outer_ == nullptr) {
      if (entropy_ == flow::kAbsent) entropy_ = block_.parameters.emplace_back(script_.add_variable());
      return {entropy_};
    }
    Variables sources = outer_->sources_of_chance();
    if (&block_ != &outer_->block_ && !block_.parameters.empty()) sources.push_back(block_.parameters.front());
    return sources;
  }

 private:
  Variable find(std::string_view name) {
    if (const auto known = variables_.find(name); known != variables_.end()) return known->second;
    const auto initializer = proto_.initializers.find(name);
    if (initializer == proto_.initializers.end()) {
      FUSILE_ASSERT(outer_ != nullptr);
      return outer_->find(name);
    }
    const auto trace = [initializer](Graph& graph, const flow::Operands&) {
      const auto& [own_name, tensor] = *initializer;
      return constant_of(graph, tensor, fmt::format("the initializer \"{}\"", own_name));
    };
    return variables_[name] = script_.add_operation(block_, nullptr, {}, trace);
  }

  void write_node(const NodeProto& node) {
    Variables inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? flow::kAbsent : find(name));
    const Operator& row = *find_operator(node, opsets_);
    Expansion expansion(*this, node, opsets_.at(node.domain), std::move(inputs));
    Variables results;
    if (const auto* expand = std::get_if<Operator::Expand>(&row.import)) {
      results = (*expand)(expansion);
    } else if (const auto* one = std::get_if<Value (*)(Call&)>(&row.import)) {
      results = expansion.add_node([one](Call& call) { return Values{(*one)(call)}; });
    } else {
      results = expansion.add_node(std::get<Values (*)(Call&)>(row.import));
    }
    expansion.call().refuse_unread_attributes();
    require_outputs(node, results.size());
    for (std::size_t position = 0; position < node.outputs.size(); ++position) {
      if (!node.outputs[position].empty()) variables_.emplace(node.outputs[position], results[position]);
    }
  }

  flow::Script& script_;
  flow::Block& block_;
  const GraphProto& proto_;
  const Opsets& opsets_;
  Scope* outer_;
  Variable entropy_ = flow::kAbsent;
  std::unordered_map<std::string_view, Variable> variables_;
};

Variables write_graph(const ModelProto& model, const Variables& inputs, flow::Script& script) {
  return Scope(script, script.main, model.graph, model.opsets, nullptr).write(inputs);
}

Expansion::Expansion(Scope& scope, const NodeProto& node, i64 opset, Variables inputs)
    : scope_(scope),
      inputs_(std::move(inputs)),
      origin_(std::make_shared<Origin>(node.name, node.op_type)),
      call_(no_graph_, node, opset, {}) {}

Variable Expansion::optional_input(std::size_t position) const {
  return position < inputs_.size() ? inputs_[position] : flow::kAbsent;
}

Variable Expansion::input(std::size_t position) const {
  if (optional_input(position) == flow::kAbsent) fail("input {} is required", position);
  return inputs_[position];
}

flow::Block& Expansion::block() const { return scope_.block(); }

Variable Expansion::add_variable() { return scope_.script().add_variable(); }

Variable Expansion::add(Variables operands, Trace trace) {
  return add(scope_.block(), std::move(operands), std::move(trace));
}

Variable Expansion::add(flow::Block& block, Variables operands, Trace trace) {
  return scope_.script().add_operation(block, origin_, std::move(operands), std::move(trace));
}

Variables Expansion::add(Variables operands, flow::Action action, std::size_t results) {
  return add(scope_.block(), std::move(operands), std::move(action), results);
}

Variables Expansion::add(flow::Block& block, Variables operands, flow::Action action, std::size_t results) {
  Variables variables(results);
  for (Variable& variable : variables) variable = add_variable();
  block.statements.push_back({origin_, std::move(operands), variables, std::move(action)});
  return variables;
}

Variables Expansion::add_node(Import import, const Variables& extras, flow::Operation like) {
  const NodeProto& node = call_.node();
  // They are checked when it is traced.
  for (const auto& [name, value] : node.attributes) call_.disregard(name);
  const bool is_listing = like.role == flow::Operation::Role::Listing;
  if (is_listing) require_outputs(node, 1);
  like.is_checked = true;
  like.trace = [&node, opset = call_.opset(), is_listing, import = std::move(import)](Graph& graph,
                                                                                      const flow::Operands& operands) {
    Call call(graph, node, opset, operands);
    Values values = import(call);
    call.refuse_unread_attributes();
    if (!is_listing) require_outputs(node, values.size());
    return values;
  };
  Variables operands = inputs_;
  operands.insert(operands.end(), extras.begin(), extras.end());
  Variables results;
  for (const std::string& name : node.outputs) results.push_back(name.empty() ? flow::kAbsent : add_variable());
  block().statements.push_back({origin_, std::move(operands), results, std::move(like)});
  return results;
}

Variable Expansion::add_on_list(flow::Block& block, flow::ListOperation operation, Variables operands) {
  return add(block, std::move(operands), std::move(operation), 1).front();
}

Variable Expansion::read_size(Variable count) { return add({count}, flow::reading(), 1).front(); }

Variable Expansion::random_key(std::optional<i64> seed) {
  return add(scope_.sources_of_chance(), [seed, serial = add_variable()](Graph& graph, const flow::Operands& in) {
    const Values runs_and_nonce = ops::split(*in[0], 0, {1, 1});
    // As in ONNX Runtime, a node with a seed gives the same numbers in the first run of every session, and so on.
    Value key = seed ? ops::from_size(graph, *seed) : ops::derive_key(runs_and_nonce[1], ops::from_size(graph, serial));
    key = ops::derive_key(key, runs_and_nonce[0]);
    for (const std::optional<Value>& trip : std::span(in).subspan(1)) key = ops::derive_key(key, *trip);
    return ops::reshape(key, {});
  });
}

Variables Expansion::repeat(const Repetition& repetition, std::function<Values(Graph&, const flow::Operands&)> step) {
  return repeat(block(), repetition, std::move(step));
}

Variables Expansion::repeat(flow::Block& block, const Repetition& repetition,
                            std::function<Values(Graph&, const flow::Operands&)> step) {
  const auto& [count, carried, scanned, shared, stacks, prefers_fold] = repetition;
  Variables operands{count, flow::kAbsent};
  operands.insert(operands.end(), carried.begin(), carried.end());
  operands.insert(operands.end(), scanned.begin(), scanned.end());
  flow::Loop loop{
      .carried = carried.size(), .rows = std::vector<std::optional<TensorInfo>>(stacks), .prefers_fold = prefers_fold};
  flow::Block& body = loop.body;
  while (body.parameters.size() + 1 < operands.size()) body.parameters.push_back(add_variable());
  Variables arguments = body.parameters;
  arguments.insert(arguments.end(), shared.begin(), shared.end());
  body.results = add(body, std::move(arguments), flow::Operation{std::move(step)}, carried.size() + stacks);
  body.results.insert(body.results.begin(), flow::kAbsent);
  return add(block, std::move(operands), std::move(loop), carried.size() + stacks);
}

Variables Expansion::add_subgraph(flow::Block& block, const GraphProto& graph, const Variables& arguments) {
  return Scope(scope_.script(), block, graph, scope_.opsets(), &scope_).write(arguments);
}

}  // namespace fusile::onnx
