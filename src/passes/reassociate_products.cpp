#include "passes/reassociate_products.h"

#include "graph/rewriter.h"
#include "ops/contractions.h"

namespace fusile::passes {
namespace {

/// A product of the last axis of some tensor with a constant matrix.
struct Projection {
  NodeId input;
  NodeId matrix;
  int summed_axis;
  i64 depth;
  i64 width;
};

bool is_constant_matrix(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return node.type.rank() == 2 && (node.op == Op::Transpose ? graph[node.operands[0]] : node).op == Op::Constant;
}

class Reassociator {
 public:
  explicit Reassociator(const Graph& source) : source_(source), uses_(count_uses(source)) {}

  NodeId rewrite(Graph& graph, Node node, NodeId original) {
    const std::optional<Projection> outer = as_projection(graph, node);
    const bool owns_input = outer && uses_[source_[original].operands[0]] == 1;
    const std::optional<Projection> inner = owns_input ? as_projection(graph, graph[outer->input]) : std::nullopt;
    if (!inner || inner->depth * outer->width >= inner->width * (inner->depth + outer->width)) {
      return graph.add(std::move(node));
    }
    const ops::Value joined =
        ops::dot_general({&graph, inner->matrix}, {&graph, outer->matrix},
                         {.left_contracted = {1 - inner->summed_axis}, .right_contracted = {outer->summed_axis}});
    joined_ = joined.id;
    const ops::Value input{&graph, inner->input};
    return ops::dot_general(input, joined, {.left_contracted = {input.rank() - 1}, .right_contracted = {0}}).id;
  }

 private:
  /// 16-bit matrices are left alone: their product would be rounded, and might leave the range.
  [[nodiscard]] std::optional<Projection> as_projection(const Graph& graph, const Node& node) const {
    if (node.op != Op::Dot) return std::nullopt;
    const auto& axes = node.get<DotAxes>();
    const Type& input = graph[node.operands[0]].type;
    const NodeId matrix = node.operands[1];
    if ((input.dtype != DType::Float32 && input.dtype != DType::Float64) || !axes.left_batch.empty() ||
        axes.left_contracted != std::vector{input.rank() - 1} ||
        (matrix != joined_ && !is_constant_matrix(graph, matrix))) {
      return std::nullopt;
    }
    const int summed = axes.right_contracted.front();
    const Shape& shape = graph[matrix].type.shape;
    return Projection{node.operands[0], matrix, summed, shape[summed].constant_part(),
                      shape[1 - summed].constant_part()};
  }

  const Graph& source_;
  std::vector<int> uses_;
  /// The latest product of two matrices, which a third may join.
  std::optional<NodeId> joined_;
};

}  // namespace

Graph reassociate_products(const Graph& graph) {
  Reassociator reassociator(graph);
  return rewrite(graph, std::bind_front(&Reassociator::rewrite, &reassociator));
}

}  // namespace fusile::passes
