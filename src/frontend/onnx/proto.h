// An ONNX model as plain structs: the parts of onnx.proto that inference needs, under the same names.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "fusile/array.h"
#include "fusile/info.h"
#include "support/arithmetic.h"
#include "support/mapped_file.h"

namespace fusile {
class InputFile;
}  // namespace fusile

namespace fusile::onnx {

/// The type with this TensorProto.DataType code; throws, naming `what` and the type, if kernels cannot compute on it.
DType computable_type(i64 code, std::string_view what);
/// The same for the types that are unpacked from bytes.
std::optional<DType> packed_type(i64 code);

struct TensorProto {
  std::string name;
  i64 data_type = 0;
  std::vector<i64> shape;
  /// Of a packed type, a vector of its bytes. Absent for a type that is neither that nor computable.
  std::optional<Array> array;
};

struct GraphProto;

/// In a function's body: stands for an attribute of the call.
struct AttributeReference {
  std::string name;
};

/// The monostate stands for the kinds that no supported operator takes, such as lists of tensors.
using Attribute = std::variant<std::monostate, i64, float, std::string, std::vector<i64>, std::vector<float>,
                               std::vector<std::string>, TensorProto, std::shared_ptr<GraphProto>, AttributeReference>;
using AttributeMap = std::map<std::string, Attribute, std::less<>>;

struct Composite;

struct NodeProto {
  std::string name;
  std::string op_type;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name stands for an omitted input or output.
  std::vector<std::string> outputs;
  AttributeMap attributes;
  /// Set if the user has defined the operator.
  std::shared_ptr<const Composite> composite;
};

struct ValueInfoProto {
  std::string name;
  i64 data_type = 0;  ///< 0 where it is not declared.
  std::optional<std::vector<Dim>> shape;
  bool is_sequence = false;
  bool is_optional = false;
  /// A map, a sparse tensor, or a sequence of anything but tensors.
  bool is_exotic = false;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::map<std::string, TensorProto, std::less<>> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
};

/// Versions by domain. The standard domain is "", also where the file calls it "ai.onnx".
using Opsets = std::map<std::string, i64, std::less<>>;

struct FunctionProto {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  AttributeMap defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

/// The domain, the name and the overload.
using FunctionKey = std::tuple<std::string, std::string, std::string>;

struct ModelProto {
  GraphProto graph;
  Opsets opsets;
  std::map<FunctionKey, FunctionProto> functions;
  std::map<std::string, std::string> metadata;
  /// Those that its tensors borrow from, by location. The graph's own has the empty one, so it comes first.
  std::map<std::string, SharedBytes> files;
};

/// Opens the external data at a location, or throws.
using ExternalData = std::function<InputFile(const std::string& location)>;

/// Raw tensors borrow from `file`. Throws `Malformed` if it is no model.
ModelProto parse_model(const SharedBytes& file, const ExternalData& external);

/// Such as `MatMul "encoder/q_proj"`.
std::string describe(const NodeProto& node);

}  // namespace fusile::onnx
