#include "frontend/builder/extensions.h"

#include <algorithm>

#include "compile/devices.h"
#include "frontend/builder/graph_builder.h"
#include "fusile/extensions.h"
#include "graph/rewriter.h"
#include "support/scalar.h"

namespace fusile {
namespace {

/// A builder whose sizes are those of a trace. Whatever the user keeps of it cannot reach them afterwards.
class LentBuilder {
 public:
  explicit LentBuilder(Graph graph) : builder(state) { state->graph = std::move(graph); }
  LentBuilder(const LentBuilder&) = delete;
  LentBuilder& operator=(const LentBuilder&) = delete;
  ~LentBuilder() {
    state->is_over = true;
    std::swap(state->graph, empty_);
  }

  void require_only_operations(std::size_t inputs, std::size_t outputs) const {
    if (state->graph.inputs().size() != inputs || state->graph.outputs().size() != outputs ||
        !state->sizes_by_name.empty() || state->flow.is_used()) {
      fail("a composite or a pass cannot add inputs, outputs, named sizes or control flow");
    }
  }

  std::shared_ptr<GraphBuilder::Impl> state = std::make_shared<GraphBuilder::Impl>();
  GraphBuilder builder;

 private:
  Graph empty_{std::make_shared<SizeEnv>()};
};

const Node& node_of(const Value& value) {
  const BuilderCall in(*BuilderCall::builder_of(value));
  return in.graph()[in(value).id];
}

NamedAttributes attributes_of(const onnx::AttributeMap& given) {
  NamedAttributes attributes;
  for (const auto& [name, attribute] : given) {
    const auto convert = [&name]<typename T>(const T& value) -> Attribute {
      if constexpr (std::is_same_v<T, std::vector<float>>) {
        return std::vector<double>(value.begin(), value.end());
      } else if constexpr (std::is_same_v<T, onnx::TensorProto>) {
        if (value.array && !onnx::packed_type(value.data_type)) return *value.array;
      } else if constexpr (std::is_same_v<T, float>) {
        return double{value};
      } else if constexpr (std::is_constructible_v<Attribute, T>) {
        return value;
      }
      fail("the attribute \"{}\" is of a kind that a composite cannot take", name);
    };
    attributes.emplace(name, std::visit(convert, attribute));
  }
  return attributes;
}

onnx::Values expand(const Composite& composite, Graph& graph, std::span<const std::optional<ops::Value>> inputs,
                    const onnx::AttributeMap& attributes) {
  LentBuilder lent{Graph(graph.shared_sizes())};
  const auto& inner = lent.state;
  inner->origin = graph.origin();
  std::vector<std::optional<Value>> arguments;
  std::vector<ops::Value> operands;
  for (const std::optional<ops::Value>& input : inputs) {
    arguments.emplace_back();
    if (!input) continue;
    const NodeId id = inner->graph.add_input(std::to_string(operands.size()), graph[input->id].type);
    arguments.back() = BuilderCall::wrap(inner, id);
    operands.push_back(*input);
  }
  const std::vector<Value> results = composite(lent.builder, arguments, attributes_of(attributes));
  lent.require_only_operations(operands.size(), 0);
  for (const Value& result : results) inner->graph.add_output("", BuilderCall(*inner)(result).id);
  return ops::inline_call(graph, inner->graph, operands);
}

Graph apply_pass(const Pass& pass, const Graph& source) {
  LentBuilder lent(with_inputs_of(source));
  const auto& inner = lent.state;
  rewrite_into(source, inner->graph, [&](Graph& graph, Node node, NodeId original) {
    const NodeId id = graph.add(std::move(node));
    inner->node_name = display_name(source[original]);
    const std::optional<Value> replacement = pass(lent.builder, BuilderCall::wrap(inner, id));
    if (!replacement) return id;
    const ops::Value value = BuilderCall(*inner)(*replacement);
    const Type& wanted = source[original].type;
    if (value.dtype() != wanted.dtype || !graph.sizes().is_equal(value.shape(), wanted.shape)) {
      fail("a pass replaces \"{}\", which is {}{}, by {}{}", inner->node_name, name_of(wanted.dtype),
           graph.sizes().describe(wanted.shape), name_of(value.dtype()), graph.sizes().describe(value.shape()));
    }
    return value.id;
  });
  lent.require_only_operations(source.inputs().size(), source.outputs().size());
  return inner->graph;
}

}  // namespace

onnx::Composites composites_of(const Options& options) {
  onnx::Composites composites;
  if (!options.extensions) return composites;
  for (const auto& [name, composite] : options.extensions->composites) {
    if (!composite) fail("the composite \"{}\" has no function", name);
    composites[name] = std::make_shared<const onnx::Composite>(onnx::Composite{std::bind_front(expand, composite)});
  }
  return composites;
}

Toolchain toolchain_for(const Options& options) {
  Toolchain toolchain{open_device(options), options};
  if (!options.extensions) return toolchain;
  toolchain.passes = [extensions = options.extensions](Graph graph) {
    for (const Pass& pass : extensions->passes) {
      if (!pass) fail("a pass has no function");
      graph = apply_pass(pass, graph);
    }
    return graph;
  };
  return toolchain;
}

std::string primitive_of(const Value& value) { return std::string(primitive(node_of(value).op).name); }

std::vector<Value> operands_of(const Value& value) {
  std::vector<Value> operands;
  for (const NodeId id : node_of(value).operands)
    operands.push_back(BuilderCall::wrap(BuilderCall::builder_of(value), id));
  return operands;
}

std::string origin_of(const Value& value) { return display_name(node_of(value)); }

std::optional<double> number_of(const Value& value) {
  return ops::uniform_number(BuilderCall(*BuilderCall::builder_of(value))(value));
}

}  // namespace fusile
