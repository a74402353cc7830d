// The control flow of a graph that is being built. Its nodes are all in one graph; this says which block has which.
#pragma once

#include <memory>
#include <vector>

#include "flow/script.h"

namespace fusile {

class BuiltFlow {
 public:
  [[nodiscard]] bool is_used() const { return !open_.empty(); }
  [[nodiscard]] bool is_inside_block() const { return open_.size() > 1; }
  /// False for a node of a block that has been closed.
  [[nodiscard]] bool is_visible(const Graph& graph, NodeId id) const;

  /// The nodes that are added to `graph` belong to a new block, until it is closed.
  void open(const Graph& graph);
  flow::Block close(const Graph& graph);

  /// Its variables are node ids, and its results are parameter nodes. An operation stands for `as_size`: it binds the
  /// size in its result's shape.
  void add(const Graph& graph, flow::Statement statement);

  /// The script refers to `graph`, a copy of the builder's.
  [[nodiscard]] std::unique_ptr<const flow::Script> script(const Graph& graph) const;

 private:
  struct OpenBlock {
    flow::Block block;
    NodeId first = 0;
  };

  /// Gives the nodes that have no block yet to the innermost. Each is an operation with no operands.
  void claim_nodes(const Graph& graph);

  std::vector<OpenBlock> open_;
  NodeId claimed_ = 0;
  std::vector<bool> is_closed_;
};

}  // namespace fusile
