#pragma once

#include <vector>

#include "fusile/model.h"
#include "graph/graph.h"

namespace fusile {

namespace flow {
struct Script;
}  // namespace flow

/// A model before it is a graph: an ONNX file, or what a user built. It is traced once for each variant, because its
/// operators may decompose differently for different sizes.
class Source {
 public:
  virtual ~Source() = default;

  [[nodiscard]] virtual const std::vector<TensorInfo>& inputs() const = 0;
  [[nodiscard]] virtual const std::vector<TensorInfo>& outputs() const = 0;

  /// Adds the nodes and the outputs to `graph`, which already has the inputs, in order. Several threads may trace at
  /// once. A large constant has the same address in every trace: that is how variants come to share packed weights.
  virtual void trace(Graph& graph) const = 0;

  /// If `trace` may throw `flow::Suspended`: the same model, in a form that can be traced a section at a time.
  [[nodiscard]] virtual const flow::Script* script() const { return nullptr; }

  /// Throws if the memory behind its constants can no longer be read.
  virtual void require_intact() const {}
};

}  // namespace fusile
