// The field numbers are those of onnx.proto.
#include "frontend/onnx/proto.h"

#include <algorithm>
#include <utility>

#include "frontend/onnx/tensor_reader.h"

namespace fusile::onnx {
namespace {

// Subgraphs are parsed and traced by recursion, so a file must not choose the depth.
constexpr int kMaxGraphNesting = 32;

std::string domain_named(std::string name) { return name == "ai.onnx" ? std::string() : std::move(name); }

/// A string attribute may hold any bytes, but those that operators read are plain words.
std::string printable(std::span<const std::byte> bytes) {
  std::string text(as_characters(bytes));
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

Dim read_dimension(Message message) {
  Dim dim;
  while (message.next()) {
    switch (message.field()) {
      case 1: dim.size = message.integer(); break;
      case 2: dim.name = message.text(); break;
      default: message.skip();
    }
  }
  // Some converters write -1 for a size that varies.
  if (dim.size && *dim.size < 0) dim.size.reset();
  return dim;
}

std::vector<Dim> read_shape(Message message) {
  std::vector<Dim> shape;
  while (message.next(1)) shape.push_back(read_dimension(message.message()));
  return shape;
}

void read_tensor_type(Message message, ValueInfoProto& info) {
  while (message.next()) {
    switch (message.field()) {
      case 1: info.data_type = message.integer(); break;
      case 2: info.shape = read_shape(message.message()); break;
      default: message.skip();
    }
  }
}

void read_type(Message message, ValueInfoProto& info);

/// Of a sequence or an optional, of which `is_inside` tells whether it was met before.
void read_element_type(Message message, ValueInfoProto& info, bool& is_inside) {
  info.is_exotic = info.is_exotic || is_inside || info.is_sequence;
  is_inside = true;
  while (!info.is_exotic && message.next(1)) read_type(message.message(), info);
}

void read_type(Message message, ValueInfoProto& info) {
  while (message.next()) {
    switch (message.field()) {
      case 1: read_tensor_type(message.message(), info); break;
      case 4: read_element_type(message.message(), info, info.is_sequence); break;
      case 9: read_element_type(message.message(), info, info.is_optional); break;
      case 6: message.skip(); break;  // denotation
      default: info.is_exotic = true; message.skip();
    }
  }
}

ValueInfoProto read_value_info(Message message) {
  ValueInfoProto info;
  while (message.next()) {
    switch (message.field()) {
      case 1: info.name = message.text(); break;
      case 2: read_type(message.message(), info); break;
      default: message.skip();
    }
  }
  return info;
}

void read_opset(Message message, Opsets& opsets) {
  std::string domain;
  i64 version = 0;
  while (message.next()) {
    switch (message.field()) {
      case 1: domain = domain_named(message.text()); break;
      case 2: version = message.integer(); break;
      default: message.skip();
    }
  }
  opsets[domain] = std::max(opsets[domain], version);
}

/// Writers leave out a value that is zero or empty, and then only the AttributeType says what it is.
Attribute empty_attribute(i64 type) {
  switch (type) {
    case 1: return 0.0F;
    case 2: return i64{0};
    case 3: return std::string();
    case 6: return std::vector<float>();
    case 7: return std::vector<i64>();
    default: return {};
  }
}

class ModelReader {
 public:
  explicit ModelReader(TensorReader& tensors) : tensors_(tensors) {}

  ModelProto read_model(Message message) {
    ModelProto model;
    bool has_graph = false;
    while (message.next()) {
      switch (message.field()) {
        case 7:
          model.graph = read_graph(message.message(), 0);
          has_graph = true;
          break;
        case 8: read_opset(message.message(), model.opsets); break;
        case 14: {
          const auto [key, value] = read_entry(message.message());
          model.metadata[key] = as_characters(value);
          break;
        }
        case 25: model.functions.insert(read_function(message.message())); break;
        default: message.skip();
      }
    }
    if (!has_graph) throw Malformed("it has no graph");
    if (model.opsets.empty()) throw Malformed("it names no operator set");
    model.files = tensors_.files();
    return model;
  }

 private:
  std::pair<FunctionKey, FunctionProto> read_function(Message message) {
    FunctionKey key;
    auto& [domain, name, overload] = key;
    FunctionProto function;
    while (message.next()) {
      switch (message.field()) {
        case 1: name = message.text(); break;
        case 4: function.inputs.push_back(message.text()); break;
        case 5: function.outputs.push_back(message.text()); break;
        case 7: function.nodes.push_back(read_node(message.message(), 0)); break;
        case 9: read_opset(message.message(), function.opsets); break;
        case 10: domain = domain_named(message.text()); break;
        case 11: function.defaults.insert(read_attribute(message.message(), 0)); break;
        case 13: overload = message.text(); break;
        default: message.skip();
      }
    }
    return {std::move(key), std::move(function)};
  }

  GraphProto read_graph(Message message, int depth) {
    if (depth > kMaxGraphNesting) fail("subgraphs are nested more than {} deep", kMaxGraphNesting);
    GraphProto graph;
    while (message.next()) {
      switch (message.field()) {
        case 1: graph.nodes.push_back(read_node(message.message(), depth)); break;
        case 5:
        case 15: {
          const TensorProto tensor =
              message.field() == 5 ? tensors_.read(message.message()) : tensors_.read_sparse(message.message());
          graph.initializers.insert_or_assign(tensor.name, tensor);
          break;
        }
        case 11: graph.inputs.push_back(read_value_info(message.message())); break;
        case 12: graph.outputs.push_back(read_value_info(message.message())); break;
        // Among others value_info: inner types are inferred, so wrong annotations do no harm.
        default: message.skip();
      }
    }
    return graph;
  }

  NodeProto read_node(Message message, int depth) {
    NodeProto node;
    while (message.next()) {
      switch (message.field()) {
        case 1: node.inputs.push_back(message.text()); break;
        case 2: node.outputs.push_back(message.text()); break;
        case 3: node.name = message.text(); break;
        case 4: node.op_type = message.text(); break;
        case 5: node.attributes.insert(read_attribute(message.message(), depth)); break;
        case 7: node.domain = domain_named(message.text()); break;
        case 8: node.overload = message.text(); break;
        default: message.skip();
      }
    }
    if (node.name.empty()) node.name = node.outputs.empty() ? node.op_type : node.outputs.front();
    return node;
  }

  std::pair<std::string, Attribute> read_attribute(Message message, int depth) {
    std::string name;
    std::string reference;
    Attribute value;
    i64 type = 0;
    std::vector<float> floats;
    std::vector<i64> integers;
    std::vector<std::string> texts;
    while (message.next()) {
      switch (message.field()) {
        case 1: name = message.text(); break;
        case 2: value = message.real(); break;
        case 3: value = message.integer(); break;
        case 4: value = printable(message.bytes()); break;
        case 5: value = tensors_.read(message.message()); break;
        case 6: value = std::make_shared<GraphProto>(read_graph(message.message(), depth + 1)); break;
        case 7: message.append_floats(floats); break;
        case 8: message.append_integers(integers); break;
        case 9: texts.push_back(printable(message.bytes())); break;
        case 20: type = message.integer(); break;
        case 21: reference = message.text(); break;
        case 22: value = tensors_.read_sparse(message.message()); break;
        default: message.skip();
      }
    }
    if (!reference.empty()) value = AttributeReference{reference};
    if (!floats.empty()) value = std::move(floats);
    if (!texts.empty()) value = std::move(texts);
    if (!integers.empty()) value = std::move(integers);
    if (std::holds_alternative<std::monostate>(value)) value = empty_attribute(type);
    return {std::move(name), std::move(value)};
  }

  TensorReader& tensors_;
};

/// A model with external data is read twice: first for what it needs of those files, and then with them.
ModelProto read_with_files(const SharedBytes& file, const ExternalData& external) {
  TensorReader alone({{"", file}});
  ModelProto model = ModelReader(alone).read_model(Message(file.bytes));
  if (alone.missing().empty()) return model;
  TensorReader complete(gather_files(file, alone.missing(), external));
  return ModelReader(complete).read_model(Message(complete.files().at("").bytes));
}

}  // namespace

ModelProto parse_model(const SharedBytes& file, const ExternalData& external) {
  std::string fault;
  try {
    return read_with_files(file, external);
  } catch (const Malformed& error) {
    fault = error.what();
  } catch (const protozero::end_of_buffer_exception&) {
    fault = "it ends in the middle of a field";
  } catch (const protozero::exception&) {
    fault = "it is not valid protobuf";
  }
  throw Malformed("not an ONNX model, or a truncated or corrupt one: " + fault);
}

std::string describe(const NodeProto& node) { return fmt::format("{} \"{}\"", node.op_type, node.name); }

}  // namespace fusile::onnx
