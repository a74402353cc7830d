#include "onnx/expansion.h"

#include <unordered_map>
#include <utility>

#include "onnx/operators.h"
#include "ops/quantization.h"

namespace fusile::onnx {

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
      if (!tensor.array) computable_type(tensor.data_type, fmt::format("the initializer \"{}\"", own_name));
      return ops::unpacked_constant(graph, *tensor.array);
    };
    return variables_[name] = script_.add_operation(block_, nullptr, {}, trace);
  }

  void write_node(const NodeProto& node) {
    Variables inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? flow::kAbsent : find(name));
    const Operator& row = *find_operator(node, opsets_);
    const i64 opset = opsets_.at(node.domain);
    Variables results;
    if (const auto* expand = std::get_if<Operator::Expand>(&row.import)) {
      Expansion expansion(*this, node, opset, std::move(inputs));
      results = (*expand)(expansion);
      expansion.call().refuse_unread_attributes();
      require_outputs(node, results.size());
    } else {
      for (const std::string& name : node.outputs)
        results.push_back(name.empty() ? flow::kAbsent : script_.add_variable());
      const auto trace = [&node, &row, opset](Graph& graph, const flow::Operands& operands) {
        Call call(graph, node, opset, operands);
        const auto* one = std::get_if<Value (*)(Call&)>(&row.import);
        Values values = one != nullptr ? Values{(*one)(call)} : std::get<Values (*)(Call&)>(row.import)(call);
        call.refuse_unread_attributes();
        require_outputs(node, values.size());
        return values;
      };
      block_.statements.push_back({std::make_shared<Origin>(node.name, node.op_type), std::move(inputs), results,
                                   flow::Operation{trace, true}});
    }
    for (std::size_t position = 0; position < node.outputs.size(); ++position) {
      if (!node.outputs[position].empty()) variables_.emplace(node.outputs[position], results[position]);
    }
  }

  static void require_outputs(const NodeProto& node, std::size_t count) {
    for (std::size_t position = count; position < node.outputs.size(); ++position) {
      if (!node.outputs[position].empty())
        fail("its output {}, \"{}\", is not supported", position, node.outputs[position]);
    }
  }

  flow::Script& script_;
  flow::Block& block_;
  const GraphProto& proto_;
  const Opsets& opsets_;
  Scope* outer_;
  std::unordered_map<std::string_view, Variable> variables_;
};

void write_script(const ModelProto& model, flow::Script& script) {
  flow::Block& main = script.main;
  for (std::size_t i = 0; i < model.graph.inputs.size(); ++i) main.parameters.push_back(script.add_variable());
  main.results = Scope(script, main, model.graph, model.opsets, nullptr).write(main.parameters);
  for (const ValueInfoProto& output : model.graph.outputs) script.outputs.push_back({output.name});
  script.finish();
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

Variables Expansion::add_subgraph(flow::Block& block, const GraphProto& graph, const Variables& arguments) {
  return Scope(scope_.script(), block, graph, scope_.opsets(), &scope_).write(arguments);
}

}  // namespace fusile::onnx
