// Names the nodes of a derivative after those that they differentiate.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "graph/graph.h"

namespace fusile::autodiff {

/// At its end, the graph has its own origin back.
class DerivedOrigins {
 public:
  DerivedOrigins(Graph& graph, std::string_view suffix) : graph_(graph), suffix_(suffix), outer_(graph.origin()) {}
  DerivedOrigins(const DerivedOrigins&) = delete;
  DerivedOrigins& operator=(const DerivedOrigins&) = delete;
  ~DerivedOrigins() { graph_.set_origin(outer_); }

  /// The nodes that are added from now on derive from node `id`. A rule that differentiates nodes of its own keeps
  /// their origin.
  void follow(NodeId id) {
    const std::shared_ptr<const Origin> source = graph_[id].origin;
    if (!source || source == outer_) return graph_.set_origin(outer_);
    std::shared_ptr<const Origin>& derived = origins_[source];
    if (!derived)
      derived = std::make_shared<const Origin>(fmt::format("{}/{}", source->name, suffix_), source->op_type);
    graph_.set_origin(derived);
  }

 private:
  Graph& graph_;
  std::string_view suffix_;
  std::shared_ptr<const Origin> outer_;
  std::map<std::shared_ptr<const Origin>, std::shared_ptr<const Origin>> origins_;
};

}  // namespace fusile::autodiff
