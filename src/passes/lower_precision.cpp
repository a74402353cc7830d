#include "passes/lower_precision.h"

#include "graph/rewriter.h"
#include "graph/views.h"
#include "ops/elementwise.h"

namespace fusile::passes {
namespace {

/// Neither an outer product nor one of two vectors is faster in 16 bits, and they are how rotary angles and norms are
/// spelled, which need all of their digits.
bool multiplies_matrices(const Graph& graph, const Node& dot) {
  const auto& axes = dot.get<DotAxes>();
  Expr depth = 1;
  for (const int axis : axes.left_contracted) depth = depth * graph[dot.operands[0]].type.shape[axis];
  return depth != 1 && product(std::span(dot.type.shape).subspan(axes.left_batch.size())) != 1;
}

bool is_matrix_product(const Graph& graph, const Node& node) {
  return class_of(node.op) == OpClass::Contraction && (node.op != Op::Dot || multiplies_matrices(graph, node));
}

bool is_lowered(const Graph& graph, const Node& node, DType dtype) {
  if (!is_matrix_product(graph, node)) return false;
  const DType given = graph[node.operands[0]].type.dtype;
  return given != dtype && arithmetic_type(given) == DType::Float32;
}

void set_multiplication(Node& product, Multiplication multiplication) {
  (product.op != Op::Convolution ? std::get<DotAxes>(product.attributes).multiplication
                                 : std::get<ConvolutionSteps>(product.attributes).multiplication) = multiplication;
}

/// Whether the node is rounded by rounding its operands. The cast then lands where a value is computed, so that it is
/// stored in 16 bits, and a weight is converted as a whole.
bool passes_rounding_on(const Graph& graph, const Node& node, DType dtype) {
  if (node.type.dtype == dtype) return false;
  if (node.op == Op::Cast) return is_float(graph[node.operands[0]].type.dtype);
  return is_view_of_one(node);
}

std::vector<bool> nodes_to_round(const Graph& graph, DType dtype) {
  std::vector<bool> rounded(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (!is_lowered(graph, node, dtype) && !(rounded[id] && passes_rounding_on(graph, node, dtype))) continue;
    for (const NodeId operand : node.operands) rounded[operand] = is_float(graph[operand].type.dtype);
  }
  return rounded;
}

class Rounder {
 public:
  Rounder(const Graph& graph, DType dtype)
      : graph_(graph), dtype_(dtype), needs_twin_(nodes_to_round(graph, dtype)), twins_(graph.size(), kNone) {}

  NodeId add(Graph& target, Node node, NodeId original) {
    const NodeId image = is_lowered(graph_, graph_[original], dtype_) ? add_product(target, node, original)
                                                                      : target.add(std::move(node));
    if (needs_twin_[original]) twins_[original] = add_twin(target, original, image);
    return image;
  }

 private:
  static constexpr NodeId kNone = -1;

  /// A copy of the node that reads the twins of its operands.
  Node on_twins(Graph& target, NodeId original) {
    Node node = graph_[original];
    for (NodeId& operand : node.operands) {
      if (!needs_twin_[operand]) continue;
      if (twins_[operand] == kNone) {  // The rewriter passes over inputs.
        const NodeId input = target.inputs()[graph_[operand].get<InputPosition>().position].node;
        twins_[operand] = add_twin(target, operand, input);
      }
      operand = twins_[operand];
    }
    return node;
  }

  NodeId add_twin(Graph& target, NodeId original, NodeId image) {
    if (!passes_rounding_on(graph_, graph_[original], dtype_)) return ops::cast({&target, image}, dtype_).id;
    Node node = on_twins(target, original);
    return node.op == Op::Cast ? node.operands[0] : target.add(std::move(node));
  }

  NodeId add_product(Graph& target, const Node& unrounded, NodeId original) {
    Node node = on_twins(target, original);
    if (node.op == Op::GroupedDot) node.operands.back() = unrounded.operands.back();
    set_multiplication(node, Multiplication::Widening);
    return ops::cast({&target, target.add(std::move(node))}, graph_[original].type.dtype).id;
  }

  const Graph& graph_;
  DType dtype_;
  std::vector<bool> needs_twin_;
  /// By node of the old graph: its value in `dtype_`, in the new one.
  std::vector<NodeId> twins_;
};

}  // namespace

Graph lower_precision(const Graph& graph, DType dtype) {
  Rounder rounder(graph, dtype);
  return rewrite(graph, std::bind_front(&Rounder::add, &rounder));
}

Graph allow_tf32(const Graph& graph) {
  return rewrite(graph, [](Graph& target, Node node, NodeId /*original*/) {
    if (is_matrix_product(target, node) && target[node.operands[0]].type.dtype == DType::Float32) {
      set_multiplication(node, Multiplication::TFloat32);
    }
    return target.add(std::move(node));
  });
}

}  // namespace fusile::passes
