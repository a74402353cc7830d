#include "frontend/onnx/ports.h"

#include <algorithm>

#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "ops/packed.h"

namespace fusile::onnx {
namespace {

using ListKind = flow::ListOperation::Kind;

TensorInfo declared_info(const ValueInfoProto& declared, std::string_view role) {
  const std::string what = fmt::format("the {} \"{}\"", role, declared.name);
  if (declared.is_exotic) fail("{} is a map, a sparse tensor or a nested sequence, which is not supported", what);
  if (declared.name == Interface::kEntropy) fail("{} has a name that is reserved", what);
  TensorInfo info{declared.name, DType::Float32, declared.shape, declared.is_sequence, declared.is_optional};
  if (packed_type(declared.data_type) && !Interface::is_list(info)) {
    info.dtype = *packed_type(declared.data_type);
  } else if (declared.data_type != 0 || role == "input" || Interface::is_list(info)) {
    info.dtype = computable_type(declared.data_type, what);
  }
  if (role != "input" || !info.shape) return info;
  if (info.shape->size() > kMaxRank)
    fail("{} has the rank {}, above the limit of {}", what, info.shape->size(), kMaxRank);
  for (const Dim& dim : *info.shape) {
    if (dim.size > kMaxSize) fail("{} has a dimension of {}, which is too large", what, *dim.size);
  }
  return info;
}

/// Lists the port among `special` if it is not plain.
void add_plain_forms(const TensorInfo& port, std::vector<TensorInfo>& plain, std::vector<TensorInfo>& special) {
  if (Interface::is_list(port)) {
    plain.push_back({port.name, port.dtype, std::vector<Dim>(1)});
    plain.push_back({Interface::shapes_name(port.name), DType::Int64, std::vector<Dim>(1)});
  } else {
    plain.push_back({port.name, is_packed(port.dtype) ? DType::UInt8 : port.dtype, port.shape});
  }
  if (Interface::is_list(port) || is_packed(port.dtype)) special.push_back(port);
}

Variable convert(flow::Script& script, const TensorInfo& port, Variable variable, Value (*conversion)(Value, DType)) {
  if (!is_packed(port.dtype)) return variable;
  return script.add_operation(
      script.main, std::make_shared<Origin>(port.name, "Cast"), {variable},
      [conversion, dtype = port.dtype](Graph&, const flow::Operands& in) { return conversion(*in[0], dtype); });
}

Variable add_input(flow::Script& script, const TensorInfo& port) {
  flow::Block& main = script.main;
  const Variable given = main.parameters.emplace_back(script.add_variable());
  if (!Interface::is_list(port)) return convert(script, port, given, ops::decode);
  const Variable shapes = main.parameters.emplace_back(script.add_variable());
  const Variable list = script.add_variable();
  main.statements.push_back({std::make_shared<Origin>(port.name, "Input"),
                             {given, shapes},
                             {list},
                             flow::ListOperation{.kind = ListKind::Decode, .port = port}});
  return list;
}

void add_output(flow::Script& script, const TensorInfo& port, Variable value) {
  flow::Block& main = script.main;
  if (!Interface::is_list(port)) {
    main.results.push_back(convert(script, port, value, ops::encode));
    return;
  }
  const Variables vectors{script.add_variable(), script.add_variable()};
  main.statements.push_back({std::make_shared<Origin>(port.name, "Output"),
                             {value},
                             vectors,
                             flow::ListOperation{.kind = ListKind::Encode, .port = port}});
  main.results.insert(main.results.end(), vectors.begin(), vectors.end());
}

/// Lets a caller give one array for an input and for the output that an operator makes of it in place.
void donate_aliases(const ModelProto& model, const SourcePorts& ports, flow::Script& script) {
  for (const NodeProto& node : model.graph.nodes) {
    const Operator* row = find_operator(node, model.opsets);
    for (const auto& [output, input] : row != nullptr ? row->aliases : std::span<const Operator::Alias>()) {
      if (output >= node.outputs.size() || input >= node.inputs.size()) continue;
      const auto result = std::ranges::find(script.outputs, node.outputs[output], &flow::Script::Output::name);
      const auto given = std::ranges::find(ports.inputs, node.inputs[input], &TensorInfo::name);
      const std::optional donor = static_cast<int>(given - ports.inputs.begin());
      const bool is_free = std::ranges::count(script.outputs, donor, &flow::Script::Output::donor) == 0;
      if (result != script.outputs.end() && given != ports.inputs.end() && is_free) result->donor = donor;
    }
  }
}

}  // namespace

SourcePorts write_script(const ModelProto& model, flow::Script& script) {
  SourcePorts ports{.interface = {.metadata = model.metadata}};
  Variables inputs;
  for (const ValueInfoProto& declared : model.graph.inputs) {
    const TensorInfo port = declared_info(declared, "input");
    add_plain_forms(port, ports.inputs, ports.interface.inputs);
    inputs.push_back(add_input(script, port));
  }
  const Variables outputs = write_graph(model, inputs, script);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo port = declared_info(model.graph.outputs[i], "output");
    add_plain_forms(port, ports.outputs, ports.interface.outputs);
    add_output(script, port, outputs[i]);
  }
  ports.interface.is_random = script.main.parameters.size() > ports.inputs.size();
  if (ports.interface.is_random) ports.inputs.push_back({Interface::kEntropy, DType::Int64, {{Dim{2}}}});
  for (const TensorInfo& output : ports.outputs) script.outputs.push_back({output.name});
  donate_aliases(model, ports, script);
  script.finish();
  return ports;
}

}  // namespace fusile::onnx
