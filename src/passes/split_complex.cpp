#include "passes/split_complex.h"

#include "graph/rewriter.h"
#include "ops/complex.h"
#include "ops/elementwise.h"
#include "support/complex.h"

namespace fusile::passes {
namespace {

using ops::Parts;
using ops::Value;

class Splitter {
 public:
  Splitter(const Graph& source, std::shared_ptr<SizeEnv> sizes)
      : source_(source), target_(std::move(sizes)), parts_(source.size()) {}

  Graph run() && {
    for (const NamedNode& input : source_.inputs()) {
      Type type = source_[input.node].type;
      if (is_complex(type.dtype)) type.shape.emplace_back(2);
      target_.add_input(input.name, {part_type(type.dtype), std::move(type.shape)});
    }
    const std::vector<int> uses = count_uses(source_);
    for (NodeId id = 0; id < source_.size(); ++id) {
      if (uses[id] == 0) continue;
      target_.set_origin(source_[id].origin);
      if (holds_complex(id)) {
        parts_[id] = split(source_[id]);
      } else {
        parts_[id].real = real_result(source_[id]);
      }
    }
    for (std::size_t position = 0; position < source_.outputs().size(); ++position) {
      const auto& [name, id] = source_.outputs()[position];
      target_.set_origin(source_[id].origin ? source_[id].origin : std::make_shared<const Origin>(name, "Identity"));
      const Value value = holds_complex(id) ? interleave(parts_[id]) : parts_[id].real;
      target_.add_output(name, value.id, source_.donor(position));
    }
    return std::move(target_);
  }

 private:
  [[nodiscard]] bool holds_complex(NodeId id) const { return is_complex(source_[id].type.dtype); }
  [[nodiscard]] Parts operand(const Node& node, int position) const { return parts_[node.operands[position]]; }

  Value input(const Node& node) { return {&target_, target_.inputs()[node.get<InputPosition>().position].node}; }

  /// The node on one part of each complex operand.
  Value on_part(Node node, Value Parts::* part) {
    for (NodeId& id : node.operands) id = (holds_complex(id) ? parts_[id].*part : parts_[id].real).id;
    node.type.dtype = part_type(node.type.dtype);
    return {&target_, target_.add(std::move(node))};
  }

  Value real_result(const Node& node) {
    if (node.op == Op::Input) return input(node);
    if (node.operands.empty() || !holds_complex(node.operands.front())) return on_part(node, &Parts::real);
    const Parts z = operand(node, 0);
    switch (node.op) {
      case Op::Real: return z.real;
      case Op::Imag: return z.imag;
      case Op::Equal: return on_part(node, &Parts::real) & on_part(node, &Parts::imag);
      case Op::NotEqual: return on_part(node, &Parts::real) | on_part(node, &Parts::imag);
      case Op::Cast:
        if (node.type.dtype != DType::Bool) return cast(z.real, node.type.dtype);
        return cast(z.real, DType::Bool) | cast(z.imag, DType::Bool);
      default: FUSILE_UNREACHABLE();
    }
  }

  Parts product(const Node& node) {
    return multiply(operand(node, 0), operand(node, 1), [&](Value a, Value b) {
      return ops::emit(target_, {.op = node.op, .operands = {a.id, b.id}, .attributes = node.attributes});
    });
  }

  Parts split(const Node& node) {
    switch (node.op) {
      case Op::Input: return deinterleave(input(node));
      case Op::Constant: return deinterleave(ops::constant(target_, as_pairs(node.get<Literal>().array)));
      case Op::Complex: return {operand(node, 0).real, operand(node, 1).real};
      case Op::Mul:
      case Op::Dot:
      case Op::Convolution: return product(node);
      case Op::Div: return operand(node, 0) / operand(node, 1);
      case Op::Pow: return power(operand(node, 0), operand(node, 1));
      case Op::Sqrt:
      case Op::Exp:
      case Op::Log:
      case Op::Sin:
      case Op::Cos:
      case Op::Sinh:
      case Op::Cosh: return complex_function(node.op, operand(node, 0));
      default: break;
    }
    if (node.op == Op::Cast && !holds_complex(node.operands.front())) {
      return parts_of(cast(operand(node, 0).real, part_type(node.type.dtype)));
    }
    // All others that the type rules admit are linear.
    return {on_part(node, &Parts::real), on_part(node, &Parts::imag)};
  }

  const Graph& source_;
  Graph target_;
  /// By node of the source. Only a complex one has an imaginary part.
  std::vector<Parts> parts_;
};

bool has_complex_values(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_complex(graph[id].type.dtype)) return true;
  }
  return false;
}

}  // namespace

Graph split_complex(const Graph& graph) {
  return has_complex_values(graph) ? Splitter(graph, graph.shared_sizes()).run() : graph;
}

Graph split_complex_privately(const Graph& graph) {
  return has_complex_values(graph) ? Splitter(graph, std::make_shared<SizeEnv>(graph.sizes())).run() : graph;
}

}  // namespace fusile::passes
