#include "frontend/builder/graph_builder.h"

#include <algorithm>
#include <set>

#include "execute/host_copies.h"
#include "execute/make_model.h"
#include "flow/source.h"
#include "flow/tracer.h"
#include "frontend/builder/extensions.h"
#include "graph/printer.h"
#include "graph/rewriter.h"
#include "ops/indexing.h"
#include "symbolic/long_sizes.h"

namespace fusile {
namespace {

void require_new_name(const std::vector<NamedNode>& taken, const std::string& name, std::string_view role) {
  if (name.empty()) fail("an {} needs a name", role);
  if (std::ranges::find(taken, name, &NamedNode::name) != taken.end())
    fail("there is already an {} \"{}\"", role, name);
}

void require_outermost(const GraphBuilder::Impl& builder, std::string_view done) {
  if (builder.flow.is_inside_block()) fail("a graph cannot be {} inside a branch or a loop", done);
}

std::vector<TensorInfo> describe(const Graph& graph, const std::vector<NamedNode>& list) {
  std::vector<TensorInfo> tensors;
  for (const auto& [name, node] : list) {
    std::vector<Dim> dims;
    for (const Expr& size : graph[node].type.shape) {
      dims.push_back({.size = size.as_constant(), .name = size.is_constant() ? "" : graph.sizes().describe(size)});
    }
    tensors.push_back({.name = name, .dtype = graph[node].type.dtype, .shape = std::move(dims)});
  }
  return tensors;
}

/// Refuses a graph in which a size could get no value.
void require_sizes_in_inputs(const GraphBuilder::Impl& builder) {
  const Graph& graph = builder.graph;
  std::set<int> supplied;
  for (const NamedNode& input : graph.inputs()) {
    for (const Expr& size : graph[input.node].type.shape) {
      if (!size.is_constant()) supplied.insert(size.as_atom()->id);
    }
  }
  const std::vector<int> uses = count_uses(graph);
  const auto check = [&](const Atom& atom) {
    if (!atom.is_variable() || supplied.contains(atom.id)) return;
    fail("the size \"{}\" is not a dimension of any input", graph.sizes().describe(Expr::size(atom.id, atom.bounds)));
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0) continue;
    map_sizes(graph[id], [&](const Expr& size) {
      for_each_atom(size, check);
      return size;
    });
  }
}

/// A built graph. Tracing copies it, with the variant's input sizes in place of the named ones.
class BuiltSource final : public Source {
 public:
  BuiltSource(const Graph& built, const BuiltFlow& flow)
      : built_(built), script_(flow.is_used() ? flow.script(built_) : nullptr) {
    ports_ = {.inputs = describe(built, built.inputs()), .outputs = describe(built, built.outputs())};
  }

  [[nodiscard]] const flow::Script* script() const override { return script_.get(); }

  void trace(Graph& graph) const override {
    if (script_) {
      flow::trace_whole(*script_, graph);
      return;
    }
    const std::map<int, Binding> bindings = bind_sizes(graph);
    SizeTranslator translate(graph.sizes(), [&](int symbol) { return bindings.at(symbol).size; });
    rewrite_into(built_, graph, [&](Graph& target, Node node, NodeId original) {
      try {
        return target.add(map_sizes(std::move(node), std::ref(translate)));
      } catch (const Error& error) {
        fail("\"{}\": {}", display_name(built_[original]), error.what());
      }
    });
  }

 private:
  struct Binding {
    Expr size;
    const TensorInfo* input;
  };

  /// By the id of each named size, the first dimension that has it.
  [[nodiscard]] std::map<int, Binding> bind_sizes(const Graph& graph) const {
    std::map<int, Binding> bindings;
    for (std::size_t position = 0; position < ports_.inputs.size(); ++position) {
      const TensorInfo& input = ports_.inputs[position];
      const Shape& named = built_[built_.inputs()[position].node].type.shape;
      const Shape& given = graph[graph.inputs()[position].node].type.shape;
      for (std::size_t axis = 0; axis < named.size(); ++axis) {
        if (named[axis].is_constant()) continue;
        const Binding& first = bindings.try_emplace(named[axis].as_atom()->id, given[axis], &input).first->second;
        if (graph.sizes().is_equal(first.size, given[axis])) continue;
        fail(R"(the size "{}" is {} in input "{}", but {} in input "{}")", input.shape->at(axis).name,
             graph.sizes().describe(first.size), first.input->name, graph.sizes().describe(given[axis]), input.name);
      }
    }
    return bindings;
  }

  /// Its SizeEnv is still the builder's, which may grow, so tracing must not touch that.
  Graph built_;
  /// Only if it has control flow.
  std::unique_ptr<const flow::Script> script_;
};

}  // namespace

GraphBuilder::GraphBuilder() : impl_(std::make_shared<Impl>()) {}

Size GraphBuilder::size(const std::string& name) {
  if (name.empty()) fail("a size needs a name");
  const auto [entry, is_new] = impl_->sizes_by_name.try_emplace(name);
  if (is_new) entry->second = impl_->graph.sizes().add_size(name, std::nullopt);
  return Size({entry->second, impl_});
}

void GraphBuilder::name_nodes(const std::string& name) { impl_->node_name = name; }

Value GraphBuilder::input(const std::string& name, DType dtype, const std::vector<Size>& shape) {
  require_new_name(impl_->graph.inputs(), name, "input");
  return BuilderCall::run("input", impl_, [&](const BuilderCall& in) {
    const Type type{dtype, in(shape)};
    for (const Expr& size : type.shape) {
      if (size.is_constant() || (size.as_atom() != nullptr && size.as_atom()->is_variable())) continue;
      fail("a dimension of \"{}\" must be a number or a named size, not {}", name, in.graph().sizes().describe(size));
    }
    in.graph().set_origin(nullptr);
    return ops::Value{&in.graph(), in.graph().add_input(name, type)};
  });
}

Value GraphBuilder::constant(const Array& array) {
  return BuilderCall::run("constant", impl_,
                          [&](const BuilderCall& in) { return ops::constant(in.graph(), shared_copy(array)); });
}

Value GraphBuilder::constant(const Size& size) {
  return BuilderCall::run("constant", impl_, [&](const BuilderCall& in) { return in(size, DType::Int64); });
}

Value GraphBuilder::iota(const std::vector<Size>& shape, i64 axis) {
  return BuilderCall::run("iota", impl_, [&](const BuilderCall& in) { return ops::iota(in.graph(), in(shape), axis); });
}

void GraphBuilder::output(const std::string& name, const Value& value) {
  require_outermost(*impl_, "given an output");
  require_new_name(impl_->graph.outputs(), name, "output");
  impl_->graph.add_output(name, BuilderCall(*impl_)(value).id);
}

void GraphBuilder::output(const std::string& name, const Value& value, const Value& donor) {
  Graph& graph = impl_->graph;
  require_outermost(*impl_, "given an output");
  require_new_name(graph.outputs(), name, "output");
  const BuilderCall in(*impl_);
  const ops::Value result = in(value);
  const ops::Value input = in(donor);
  if (graph[input.id].op != Op::Input) fail("the donor of output \"{}\" must be an input", name);
  const int position = graph[input.id].get<InputPosition>().position;
  const std::string& input_name = graph.inputs()[position].name;
  if (result.dtype() != input.dtype() || !graph.sizes().is_equal(result.shape(), input.shape())) {
    fail(R"(output "{}" is {}{}, but its donor "{}" is {}{})", name, name_of(result.dtype()),
         graph.sizes().describe(result.shape()), input_name, name_of(input.dtype()),
         graph.sizes().describe(input.shape()));
  }
  for (std::size_t other = 0; other < graph.outputs().size(); ++other) {
    if (graph.donor(other) == position) {
      fail(R"(input "{}" is already the donor of output "{}")", input_name, graph.outputs()[other].name);
    }
  }
  graph.add_output(name, result.id, position);
}

Model GraphBuilder::compile(const Options& options) const {
  if (impl_->graph.outputs().empty()) fail("the graph has no outputs");
  require_outermost(*impl_, "compiled");
  if (!options.outputs.empty())
    fail("`outputs` selects among the values of an ONNX model; a built graph names its own");
  if (!impl_->flow.is_used()) require_sizes_in_inputs(*impl_);
  return make_model(std::make_shared<const BuiltSource>(impl_->graph, impl_->flow), toolchain_for(options));
}

std::string to_string(const GraphBuilder& builder) { return to_string(builder.impl_->graph); }

}  // namespace fusile
