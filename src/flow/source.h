#pragma once

#include <map>
#include <string>
#include <vector>

#include "fusile/info.h"
#include "graph/graph.h"

namespace fusile {

namespace flow {
struct Script;
}  // namespace flow

/// Where what a caller passes differs from the plain tensors that a graph takes and gives.
struct Interface {
  /// The further input of a model that draws random numbers, an int64 [2]: how often it has run, and a number that no
  /// other model has.
  static constexpr const char* kEntropy = "(entropy)";

  static bool is_list(const TensorInfo& port) { return port.is_sequence || port.is_optional; }
  static std::string shapes_name(const std::string& list) { return list + " (shapes)"; }

  /// As declared, those that are not plain. A packed type passes as uint8. A list passes as two vectors: the elements
  /// of all its items, and the rank and the sizes of each.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  bool is_random = false;
  std::map<std::string, std::string> metadata;
};

struct SourcePorts {
  /// Those of the graph.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  Interface interface;
};

/// A model before it is a graph: an ONNX file, or what a user built. It is traced once for each variant, because its
/// operators may decompose differently for different sizes.
class Source {
 public:
  virtual ~Source() = default;

  [[nodiscard]] const std::vector<TensorInfo>& inputs() const { return ports_.inputs; }
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const { return ports_.outputs; }
  [[nodiscard]] const Interface& interface() const { return ports_.interface; }

  /// Adds the nodes and the outputs to `graph`, which already has the inputs, in order. Several threads may trace at
  /// once. A large constant has the same address in every trace: that is how variants come to share packed weights.
  virtual void trace(Graph& graph) const = 0;

  /// If `trace` may throw `flow::Suspended`: the same model, in a form that can be traced a section at a time.
  [[nodiscard]] virtual const flow::Script* script() const { return nullptr; }

  /// Throws if the memory behind its constants can no longer be read.
  virtual void require_intact() const {}

  [[nodiscard]] virtual std::vector<ModelFile> files() const { return {}; }

 protected:
  SourcePorts ports_;
};

}  // namespace fusile
