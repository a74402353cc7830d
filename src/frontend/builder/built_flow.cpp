#include "frontend/builder/built_flow.h"

#include <algorithm>
#include <map>

#include "graph/rewriter.h"
#include "ops/host_values.h"
#include "symbolic/long_sizes.h"

namespace fusile {
namespace {

using flow::Variable;

/// The symbol, if the size is no more than one.
const Atom* symbol_in(const Expr& size) {
  const Atom* atom = size.as_atom();
  return atom != nullptr && atom->is_variable() ? atom : nullptr;
}

/// Turns nodes into operations. Each size symbol becomes a variable, so that it passes from section to section.
class ScriptWriter {
 public:
  ScriptWriter(const Graph& graph, flow::Script& script) : graph_(graph), script_(script) {
    script.facts.resize(graph.size());
  }

  flow::Block write(const flow::Block& recorded) {
    const std::map<int, Variable> outer_sizes = sizes_;
    flow::Block block{.parameters = recorded.parameters, .results = recorded.results};
    bind_sizes(block, block.parameters);
    for (const flow::Statement& statement : recorded.statements) {
      if (!std::holds_alternative<flow::Operation>(statement.action)) {
        write_control(block, statement);
      } else if (statement.operands.empty()) {
        write_node(block, statement.results.front());
      } else {
        write_size(block, statement);
      }
    }
    sizes_ = outer_sizes;
    return block;
  }

 private:
  void write_control(flow::Block& block, flow::Statement statement) {
    if (auto* loop = std::get_if<flow::Loop>(&statement.action)) {
      loop->body = write(loop->body);
    } else {
      for (flow::Block& arm : std::get<flow::Branch>(statement.action).arms) arm = write(arm);
    }
    const std::vector<Variable> results = statement.results;
    block.statements.push_back(std::move(statement));
    bind_sizes(block, results);
  }

  void write_size(flow::Block& block, const flow::Statement& statement) {
    const auto trace = [](Graph& graph, const flow::Operands& in) {
      const Expr size = ops::as_sizes(*in[0]).front();
      if (!graph.sizes().is_at_most(0, size) || !graph.sizes().is_at_most(size, kMaxSize)) {
        fail("{} is no size", graph.sizes().describe(size));
      }
      return ops::from_size(graph, size);
    };
    const int symbol = symbol_in(graph_[statement.results.front()].type.shape.front())->id;
    sizes_[symbol] = script_.add_operation(block, statement.origin, statement.operands, trace);
  }

  /// Takes each new symbol in the shapes of `values` from the first that has it. Named sizes must agree.
  void bind_sizes(flow::Block& block, const std::vector<Variable>& values) {
    std::map<int, Variable> first_holders;
    for (const Variable value : values) {
      const Shape& shape = graph_[value].type.shape;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        const Atom* symbol = symbol_in(shape[axis]);
        if (symbol == nullptr) continue;
        if (!sizes_.contains(symbol->id)) {
          const auto read = [axis](Graph& graph, const flow::Operands& in) {
            return ops::from_size(graph, in[0]->size(axis));
          };
          sizes_[symbol->id] = script_.add_operation(block, nullptr, {value}, read);
          first_holders[symbol->id] = value;
        } else if (graph_[value].op == Op::Input) {
          require_same_size(block, *symbol, first_holders.at(symbol->id), value, axis);
        }
      }
    }
  }

  void require_same_size(flow::Block& block, const Atom& symbol, NodeId first, NodeId input, int axis) {
    const auto name_of = [&](NodeId id) { return graph_.inputs()[graph_[id].get<InputPosition>().position].name; };
    const auto check = [axis, name = describe(symbol), first = name_of(first), other = name_of(input)](
                           Graph& graph, const flow::Operands& in) {
      const Expr size = ops::as_sizes(*in[0]).front();
      if (graph.sizes().is_equal(size, in[1]->size(axis))) return flow::Values();
      fail(R"(the size "{}" is {} in input "{}", but {} in input "{}")", name, graph.sizes().describe(size), first,
           graph.sizes().describe(in[1]->size(axis)), other);
    };
    block.statements.push_back({nullptr, {sizes_.at(symbol.id), input}, {}, flow::Operation{check, true}});
  }

  void write_node(flow::Block& block, NodeId id) {
    const Node& node = graph_[id];
    std::map<int, std::size_t> positions;  // Of each symbol among the operands.
    std::vector<Variable> operands = node.operands;
    std::string unbound;
    map_sizes(node, [&](const Expr& size) {
      for_each_atom(size, [&](const Atom& atom) {
        if (!atom.is_variable()) return;
        if (!sizes_.contains(atom.id)) {
          unbound = describe(atom);
        } else if (positions.emplace(atom.id, operands.size()).second) {
          operands.push_back(sizes_.at(atom.id));
        }
      });
      return size;
    });
    const auto trace = [&node, positions, unbound](Graph& graph, const flow::Operands& in) {
      if (!unbound.empty()) fail("the size \"{}\" is not a dimension of any input, or of a value around it", unbound);
      std::map<int, Expr> values;
      for (const auto& [symbol, position] : positions) values[symbol] = ops::as_sizes(*in[position]).front();
      Node copy = map_sizes(node, SizeTranslator(graph.sizes(), [&](int symbol) { return values.at(symbol); }));
      for (std::size_t i = 0; i < copy.operands.size(); ++i) copy.operands[i] = in[i]->id;
      if (copy.op != Op::Sizes) return flow::Values{ops::emit(graph, std::move(copy))};
      return flow::Values{
          ops::from_sizes(graph, copy.get<SizeList>().values, ops::fixed_shape(copy.type.shape).value())};
    };
    block.statements.push_back({node.origin, std::move(operands), {id}, flow::Operation{trace}});
  }

  [[nodiscard]] std::string describe(const Atom& symbol) const {
    return graph_.sizes().describe(Expr::size(symbol.id, symbol.bounds));
  }

  const Graph& graph_;
  flow::Script& script_;
  /// By the id of each symbol that has a value here.
  std::map<int, Variable> sizes_;
};

}  // namespace

bool BuiltFlow::is_visible(const Graph& graph, NodeId id) const {
  return id >= std::ssize(is_closed_) || !is_closed_[id] || graph[id].op == Op::Input;
}

void BuiltFlow::claim_nodes(const Graph& graph) {
  if (open_.empty()) open_.emplace_back();
  for (; claimed_ < graph.size(); ++claimed_) {
    const Op op = graph[claimed_].op;
    if (op != Op::Input && op != Op::Parameter) open_.back().block.statements.push_back({.results = {claimed_}});
  }
}

void BuiltFlow::open(const Graph& graph) {
  claim_nodes(graph);
  open_.push_back({.first = graph.size()});
}

flow::Block BuiltFlow::close(const Graph& graph) {
  claim_nodes(graph);
  OpenBlock closed = std::move(open_.back());
  open_.pop_back();
  is_closed_.resize(graph.size());
  std::fill(is_closed_.begin() + closed.first, is_closed_.end(), true);
  return std::move(closed.block);
}

void BuiltFlow::add(const Graph& graph, flow::Statement statement) {
  claim_nodes(graph);
  open_.back().block.statements.push_back(std::move(statement));
}

std::unique_ptr<const flow::Script> BuiltFlow::script(const Graph& graph) const {
  BuiltFlow complete = *this;
  complete.claim_nodes(graph);
  flow::Block& main = complete.open_.front().block;
  auto script = std::make_unique<flow::Script>();
  for (const NamedNode& input : graph.inputs()) main.parameters.push_back(input.node);
  for (std::size_t position = 0; position < graph.outputs().size(); ++position) {
    main.results.push_back(graph.outputs()[position].node);
    script->outputs.push_back({graph.outputs()[position].name, graph.donor(position)});
  }
  script->main = ScriptWriter(graph, *script).write(main);
  script->finish();
  return script;
}

}  // namespace fusile
