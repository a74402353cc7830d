#include "frontend/onnx/composites.h"

namespace fusile::onnx {
namespace {

void attach(std::vector<NodeProto>& nodes, const Composites& composites) {
  for (NodeProto& node : nodes) {
    const auto found = composites.find(node.domain.empty() ? node.op_type : node.domain + "." + node.op_type);
    if (found != composites.end()) node.composite = found->second;
    for (auto& [name, attribute] : node.attributes) {
      if (auto* subgraph = std::get_if<std::shared_ptr<GraphProto>>(&attribute)) attach((*subgraph)->nodes, composites);
    }
  }
}

}  // namespace

void attach_composites(ModelProto& model, const Composites& composites) {
  attach(model.graph.nodes, composites);
  for (auto& [key, function] : model.functions) attach(function.nodes, composites);
}

Values import_composite(Call& call) {
  const NodeProto& node = call.node();
  std::vector<std::optional<Value>> inputs(node.inputs.size());
  for (std::size_t position = 0; position < inputs.size(); ++position) inputs[position] = call.optional_input(position);
  for (const auto& [name, attribute] : node.attributes) call.disregard(name);
  return node.composite->expand(call.graph(), inputs, node.attributes);
}

}  // namespace fusile::onnx
