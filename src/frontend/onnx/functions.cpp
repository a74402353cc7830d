#include "frontend/onnx/functions.h"

#include <unordered_map>
#include <utility>

namespace fusile::onnx {
namespace {

// A few functions that call each other twice stand for more nodes than any memory holds.
constexpr i64 kMaxInlinedNodes = 500'000;
constexpr int kMaxDepth = 64;

/// One call of a function: what the names and the attribute references in its body stand for.
class Instance {
 public:
  Instance(const NodeProto& call, const FunctionProto& function, i64 serial)
      : call_(&call), function_(&function), prefix_(fmt::format("{}#{}/", call.op_type, serial)) {
    if (call.inputs.size() > function.inputs.size() || call.outputs.size() > function.outputs.size()) {
      fail("{}: the function has {} inputs and {} outputs, but is called with {} and {}", describe(call),
           function.inputs.size(), function.outputs.size(), call.inputs.size(), call.outputs.size());
    }
    for (std::size_t i = 0; i < function.inputs.size(); ++i) {
      arguments_[function.inputs[i]] = i < call.inputs.size() ? call.inputs[i] : "";
    }
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (!call.outputs[i].empty()) arguments_.emplace(function.outputs[i], call.outputs[i]);
    }
  }

  [[nodiscard]] std::vector<NodeProto> instantiate(std::vector<NodeProto> nodes) const {
    for (NodeProto& node : nodes) {
      node.name = call_->name + "/" + node.name;
      for (std::string& name : node.inputs) name = rename(name);
      for (std::string& name : node.outputs) name = rename(name);
      AttributeMap attributes;
      for (const auto& [name, attribute] : node.attributes) {
        if (auto bound = instantiate(attribute)) attributes.emplace(name, std::move(*bound));
      }
      node.attributes = std::move(attributes);
    }
    return nodes;
  }

 private:
  [[nodiscard]] std::string rename(const std::string& name) const {
    const auto argument = arguments_.find(name);
    if (argument != arguments_.end()) return argument->second;
    return name.empty() ? name : prefix_ + name;
  }

  [[nodiscard]] std::optional<Attribute> instantiate(const Attribute& attribute) const {
    if (const auto* reference = std::get_if<AttributeReference>(&attribute)) {
      for (const AttributeMap* given : {&call_->attributes, &function_->defaults}) {
        if (const auto found = given->find(reference->name); found != given->end()) return found->second;
      }
      return std::nullopt;
    }
    const auto* subgraph = std::get_if<std::shared_ptr<GraphProto>>(&attribute);
    if (subgraph == nullptr) return attribute;
    const GraphProto& original = **subgraph;
    GraphProto copy{.nodes = instantiate(original.nodes), .inputs = original.inputs, .outputs = original.outputs};
    for (const auto& [name, tensor] : original.initializers) copy.initializers.emplace(rename(name), tensor);
    for (ValueInfoProto& input : copy.inputs) input.name = rename(input.name);
    for (ValueInfoProto& output : copy.outputs) output.name = rename(output.name);
    return std::make_shared<GraphProto>(std::move(copy));
  }

  const NodeProto* call_;
  const FunctionProto* function_;
  std::string prefix_;
  std::unordered_map<std::string, std::string> arguments_;
};

class Inliner {
 public:
  explicit Inliner(const ModelProto& model) : model_(&model) {}

  std::vector<NodeProto> expand(std::vector<NodeProto> nodes, int depth) {
    if (depth > kMaxDepth) fail("functions call themselves, or are nested more than {} deep", kMaxDepth);
    std::vector<NodeProto> expanded;
    for (NodeProto& node : nodes) {
      if (depth > 0 && ++inlined_ > kMaxInlinedNodes) fail("functions expand to more than {} nodes", kMaxInlinedNodes);
      const auto function = model_->functions.find({node.domain, node.op_type, node.overload});
      if (function == model_->functions.end() || node.composite) {
        expand_subgraphs(node, depth);
        expanded.push_back(std::move(node));
        continue;
      }
      const Instance instance(node, function->second, calls_++);
      for (NodeProto& inner : expand(instance.instantiate(function->second.nodes), depth + 1)) {
        expanded.push_back(std::move(inner));
      }
    }
    return expanded;
  }

 private:
  void expand_subgraphs(NodeProto& node, int depth) {
    for (auto& [name, attribute] : node.attributes) {
      if (auto* subgraph = std::get_if<std::shared_ptr<GraphProto>>(&attribute)) {
        // A graph that was passed as an attribute may have several users.
        *subgraph = std::make_shared<GraphProto>(**subgraph);
        (*subgraph)->nodes = expand(std::move((*subgraph)->nodes), depth + 1);
      }
    }
  }

  const ModelProto* model_;
  i64 calls_ = 0;
  i64 inlined_ = 0;
};

}  // namespace

void inline_functions(ModelProto& model) {
  if (model.functions.empty()) return;
  model.graph.nodes = Inliner(model).expand(std::move(model.graph.nodes), 0);
  for (const auto& [key, function] : model.functions)
    model.opsets.insert(function.opsets.begin(), function.opsets.end());
  model.functions.clear();
}

}  // namespace fusile::onnx
