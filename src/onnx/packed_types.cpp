#include "onnx/packed_types.h"

#include <algorithm>
#include <array>

namespace fusile::onnx {
namespace {

/// By the names of values: their TensorProto.DataType.
using PackedTypes = std::map<std::string, i64, std::less<>>;

// Their results have the type of their first input.
constexpr auto kMoving =
    std::to_array<std::string_view>({"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split",
                                     "Squeeze", "Transpose", "Unsqueeze"});
constexpr auto kReading =
    std::to_array<std::string_view>({"Cast", "DequantizeLinear", "QuantizeLinear", "Shape", "Size"});

/// 0 for a value of another type.
i64 type_of(const PackedTypes& types, std::string_view name) {
  const auto found = types.find(name);
  return found != types.end() ? found->second : 0;
}

template <typename T>
const T* attribute(const NodeProto& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  return found != node.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
}

i64 result_type(NodeProto& node, const PackedTypes& types) {
  if (std::ranges::count(kMoving, node.op_type) > 0) return type_of(types, node.inputs.front());
  if (node.op_type == "Constant") {
    const auto* value = attribute<TensorProto>(node, "value");
    return value != nullptr ? value->data_type : 0;
  }
  if (node.op_type != "QuantizeLinear" && node.op_type != "Cast") return 0;
  const i64* declared = attribute<i64>(node, node.op_type == "Cast" ? "to" : "output_dtype");
  const i64 of_zero_point = node.inputs.size() > 2 ? type_of(types, node.inputs[2]) : 0;
  if (declared != nullptr && *declared != 0) {
    if (of_zero_point != 0 && of_zero_point != *declared) {
      fail("{}: its zero point is not of the type that \"output_dtype\" gives", describe(node));
    }
    return *declared;
  }
  if (of_zero_point != 0) node.attributes["output_dtype"] = of_zero_point;
  return of_zero_point;
}

void resolve(GraphProto& graph, PackedTypes types) {
  const auto define = [&](const std::string& name, i64 type) {
    if (packed_type(type)) {
      types[name] = type;
    } else {
      types.erase(name);
    }
  };
  for (const ValueInfoProto& input : graph.inputs) types.erase(input.name);
  for (const auto& [name, tensor] : graph.initializers) define(name, tensor.data_type);
  for (NodeProto& node : graph.nodes) {
    const bool may_read = std::ranges::count(kMoving, node.op_type) + std::ranges::count(kReading, node.op_type) > 0;
    for (const std::string& input : node.inputs) {
      const i64 type = may_read ? 0 : type_of(types, input);
      if (type != 0) computable_type(type, fmt::format("{}: its input \"{}\"", describe(node), input));
    }
    for (auto& [name, value] : node.attributes) {
      if (const auto* subgraph = std::get_if<std::shared_ptr<GraphProto>>(&value)) resolve(**subgraph, types);
    }
    const i64 type = result_type(node, types);
    for (const std::string& output : node.outputs) define(output, output.empty() ? 0 : type);
  }
  for (const ValueInfoProto& output : graph.outputs) {
    if (const i64 type = type_of(types, output.name))
      computable_type(type, fmt::format("the output \"{}\"", output.name));
  }
}

}  // namespace

void resolve_packed_types(GraphProto& graph) { resolve(graph, {}); }

}  // namespace fusile::onnx
