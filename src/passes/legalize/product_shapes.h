// A Dot or a Convolution, seen as the GEMM that it will be.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace fusile::passes {

struct ProductShape {
  /// Of a convolution, its groups.
  Expr batch;
  Expr rows;
  Expr columns;
  Expr depth;
};

inline bool is_dense_product(const Node& node) { return node.op == Op::Dot || node.op == Op::Convolution; }
ProductShape shape_of_product(const Graph& graph, const Node& product);

/// By node: the latest product whose epilogue it could be, or -1.
std::vector<NodeId> products_behind(const Graph& graph);

}  // namespace fusile::passes
