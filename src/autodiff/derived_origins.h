// Names the nodes of a derivative after those that they differentiate.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "graph/graph.h"

namespace fusile::autodiff {

enum class Mode : std::uint8_t { Forward, Reverse };

/// At its end, the graph has its own origin back.
class DerivedOrigins {
 public:
  DerivedOrigins(Graph& graph, Mode mode) : graph_(graph), is_reverse_(mode == Mode::Reverse), outer_(graph.origin()) {}
  DerivedOrigins(const DerivedOrigins&) = delete;
  DerivedOrigins& operator=(const DerivedOrigins&) = delete;
  ~DerivedOrigins() { graph_.set_origin(outer_); }

  /// The nodes that are added from now on derive from node `id`. A rule that differentiates nodes of its own keeps
  /// their origin.
  void follow(NodeId id) {
    const std::shared_ptr<const Origin> source = graph_[id].origin;
    const bool is_own = !source || source == outer_;
    if (is_own && (!is_reverse_ || (outer_ && outer_->is_backward))) {
      graph_.set_origin(outer_);
      return;
    }
    std::shared_ptr<const Origin>& derived = origins_[source];
    if (!derived) {
      const Origin of = source ? *source : Origin{"value", "Gradient"};
      derived = std::make_shared<const Origin>(Origin{.name = of.name + (is_reverse_ ? "/grad" : "/tangent"),
                                                      .op_type = of.op_type,
                                                      .is_backward = is_reverse_ || of.is_backward});
    }
    graph_.set_origin(derived);
  }

 private:
  Graph& graph_;
  bool is_reverse_;
  std::shared_ptr<const Origin> outer_;
  std::map<std::shared_ptr<const Origin>, std::shared_ptr<const Origin>> origins_;
};

}  // namespace fusile::autodiff
