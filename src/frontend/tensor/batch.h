// The waiting operations that run as one program.
#pragma once

#include <unordered_set>
#include <vector>

#include "frontend/tensor/plans.h"

namespace fusile::lazy {

/// Its maker holds the queue's lock, but for `run` and `explain`, and keeps the roots alive.
class Batch {
 public:
  /// Of all that `roots` are waiting for. Its outputs are the tensors that anything outside still holds.
  explicit Batch(const Tensors& roots);

  [[nodiscard]] bool is_empty() const { return outputs_.empty(); }

  void run();
  [[nodiscard]] Report explain(const ExplainOptions& options) const;

  /// Gives the outputs their values, and lets go of what they were waiting for.
  void commit();
  /// After a failure. If inputs have been written over, the outputs that the fault has reached keep it.
  void abandon(const Error& error);

 private:
  void take_arguments(const Tensors& tensors, const std::vector<bool>& are_dead);

  std::vector<Node*> outputs_;
  /// What is not written over, so that a fault elsewhere in the batch loses nothing.
  std::unordered_set<const Node*> spared_;
  Job job_;
  std::vector<Array> results_;
  bool has_overwritten_ = false;
};

}  // namespace fusile::lazy
