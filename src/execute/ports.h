// Between the arrays that a caller passes and the plain tensors of a graph, as a source's `Interface` describes it.
#pragma once

#include <atomic>
#include <vector>

#include "flow/source.h"

namespace fusile {

/// Any number of threads may use it at once.
class Ports {
 public:
  /// `inputs` and `outputs` are the graph's.
  Ports(Interface interface, const std::vector<TensorInfo>& inputs, const std::vector<TensorInfo>& outputs);

  [[nodiscard]] const Interface& interface() const { return interface_; }
  /// Whether a caller's arrays are the graph's, as they are.
  [[nodiscard]] bool are_plain() const {
    return interface_.inputs.empty() && interface_.outputs.empty() && !interface_.is_random;
  }

  /// As a caller sees them.
  [[nodiscard]] const std::vector<TensorInfo>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const { return outputs_; }

  /// The graph's inputs. Each call gives a random model other numbers. With `is_partial`, the rest will be made up.
  [[nodiscard]] NamedArrays inputs_for_graph(NamedArrays given, bool is_partial = false) const;
  [[nodiscard]] NamedArrays out_for_graph(NamedArrays out) const;
  [[nodiscard]] NamedArrays inputs_for_caller(NamedArrays arrays) const;
  [[nodiscard]] NamedArrays outputs_for_caller(NamedArrays arrays) const;

 private:
  Interface interface_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  mutable std::atomic<std::int64_t> runs_ = 0;
};

}  // namespace fusile
