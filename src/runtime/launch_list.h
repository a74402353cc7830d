// Kernels in order, and the tensors that connect them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "graph/graph.h"
#include "nest/kernel.h"

namespace fusile {

enum class TensorRole : std::uint8_t {
  Input,
  Output,
  Literal,
  Folded,     ///< Written by a launch at load.
  Temporary,  ///< Written by a launch of each run.
  Fault,      ///< One int64, zero unless a gather has left its bad index there.
};

struct StoredTensor {
  TensorRole role = TensorRole::Temporary;
  DType dtype = DType::Float32;
  Expr elements;
  /// Of an input or an output: its position in the graph's list.
  int position = 0;
  /// Of an output: the position of the input whose elements it must hold when the run starts. Launches never touch that
  /// input: they read it here. The caller may give one array for both.
  std::optional<int> donor;
  /// The node that it holds or checks; -1 for packed weights.
  NodeId node = -1;
  std::optional<Array> literal;
  /// Of a fault: the gather, as an error message names it.
  std::string culprit;
  /// Of a fault that is no bad index: what is wrong.
  std::string_view complaint;
};

struct Launch {
  Kernel kernel;
  /// For each of the kernel's buffers: its tensor, and where in that it starts.
  std::vector<int> tensors;
  std::vector<std::size_t> byte_offsets;
  /// By buffer, the node whose value it leaves there. Several may take turns in one tensor.
  std::map<std::size_t, NodeId> results;
  /// If set, the launch only holds the place of this Fold, until `expand_folds` has run.
  NodeId fold = -1;

  /// The buffer for a tensor, which is added if there is none yet.
  int bind(int tensor, DType dtype, bool written);
  void note_read_only_buffers(std::span<const StoredTensor> all);

  /// The address of buffer number `slot`, given that of its tensor.
  [[nodiscard]] void* buffer(std::size_t slot, void* tensor) const {
    return static_cast<std::byte*>(tensor) + byte_offsets[slot];
  }
};

/// Launches of a run that are repeated, once for each step of a fold.
struct LaunchLoop {
  /// Positions in `LaunchList::at_run`.
  std::size_t begin = 0;
  std::size_t end = 0;
  Expr steps;
  /// The size symbol that holds the number of the step.
  int counter = 0;
};

struct LaunchList {
  std::vector<StoredTensor> tensors;
  std::vector<Launch> at_load;
  std::vector<Launch> at_run;
  std::vector<i64> typical_sizes;
  /// In order. None lies in another.
  std::vector<LaunchLoop> loops;
  /// Set if runs take their memory from the caller's allocator: the positions of the inputs that return to it.
  std::optional<std::set<int>> freed_inputs;
};

}  // namespace fusile
