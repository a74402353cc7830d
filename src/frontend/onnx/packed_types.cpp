#include "frontend/onnx/packed_types.h"

#include <algorithm>
#include <array>

#include "ops/packed.h"
#include "ops/views.h"

namespace fusile::onnx {
namespace {

/// By the names of values: their TensorProto.DataType.
using PackedTypes = std::map<std::string, i64, std::less<>>;

// Their results have the type of their first input.
constexpr auto kMoving = std::to_array<std::string_view>(
    {"Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice", "Split",
     "Squeeze", "TensorScatter", "Tile", "Transpose", "Unsqueeze", "Pad"});
constexpr auto kReading = std::to_array<std::string_view>(
    {"BitCast", "Cast", "CastLike", "DequantizeLinear", "IsInf", "IsNaN", "QuantizeLinear", "Shape", "Size"});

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
  if (node.op_type == "Constant" || node.op_type == "ConstantOfShape") {
    const auto* value = attribute<TensorProto>(node, "value");
    return value != nullptr ? value->data_type : 0;
  }
  if (node.op_type == "BitCast" && type_of(types, node.inputs.front()) != 0) {
    node.attributes[kPackedSource] = type_of(types, node.inputs.front());
  }
  if (node.op_type == "CastLike" && type_of(types, node.inputs.back()) != 0) {
    node.attributes["to"] = type_of(types, node.inputs.back());
  }
  const bool is_cast = node.op_type == "Cast" || node.op_type == "CastLike" || node.op_type == "BitCast";
  if (node.op_type != "QuantizeLinear" && !is_cast) return 0;
  const i64* declared = attribute<i64>(node, is_cast ? "to" : "output_dtype");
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

void resolve_types(GraphProto& graph, PackedTypes types, bool is_main) {
  const auto define = [&](const std::string& name, i64 type) {
    if (packed_type(type)) {
      types[name] = type;
    } else {
      types.erase(name);
    }
  };
  for (const ValueInfoProto& input : graph.inputs) define(input.name, is_main ? input.data_type : 0);
  for (const auto& [name, tensor] : graph.initializers) define(name, tensor.data_type);
  for (NodeProto& node : graph.nodes) {
    const bool may_read = std::ranges::count(kMoving, node.op_type) + std::ranges::count(kReading, node.op_type) > 0;
    for (const std::string& input : node.inputs) {
      const i64 type = may_read ? 0 : type_of(types, input);
      if (type != 0) computable_type(type, fmt::format("{}: its input \"{}\"", describe(node), input));
    }
    for (auto& [name, value] : node.attributes) {
      if (const auto* subgraph = std::get_if<std::shared_ptr<GraphProto>>(&value))
        resolve_types(**subgraph, types, false);
    }
    const i64 type = node.composite ? 0 : result_type(node, types);
    for (const std::string& output : node.outputs) define(output, output.empty() ? 0 : type);
  }
  for (ValueInfoProto& output : graph.outputs) {
    const i64 type = type_of(types, output.name);
    if (type != 0 && !is_main) computable_type(type, fmt::format("the subgraph's output \"{}\"", output.name));
    if (type != 0 || packed_type(output.data_type)) output.data_type = type;
  }
}

}  // namespace

void resolve_packed_types(GraphProto& graph) { resolve_types(graph, {}, true); }

ops::Value constant_of(Graph& graph, const TensorProto& tensor, std::string_view what) {
  if (!tensor.array) computable_type(tensor.data_type, what);
  const ops::Value stored = ops::constant(graph, tensor.array.value());
  const std::optional<DType> packed = packed_type(tensor.data_type);
  if (!packed) return stored;
  const Shape shape(tensor.shape.begin(), tensor.shape.end());
  return ops::reshape(ops::narrow(ops::unpack(stored, *packed), 0, 0, product(shape)), shape);
}

}  // namespace fusile::onnx
