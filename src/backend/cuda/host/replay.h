// Launches a block again and again, as one CUDA graph whose edges are the block's own dependencies.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cuda/host/call.h"
#include "backend/cuda/host/context.h"

namespace fusile::cuda {

/// Its methods need the context to be current.
class Replay {
 public:
  using Nodes = std::vector<NodeHandle>;

  Replay(const LaunchBlock& block, SharedContext context);

  void bind(std::span<void* const> buffers, std::span<const i64> sizes);

  /// `stream` is not being captured. The graph is recorded on `own_stream`, which nobody else uses.
  void launch(StreamHandle stream, StreamHandle own_stream);
  /// Adds the launches to the graph into which `stream` is being captured. Returns the last nodes of each.
  std::vector<Nodes> record(StreamHandle stream) const;  // NOLINT(modernize-use-nodiscard)

 private:
  [[nodiscard]] bool has_empty_call() const;
  void launch_in_order(StreamHandle stream) const;
  void instantiate(StreamHandle own_stream);

  const LaunchBlock& block_;
  SharedContext context_;
  std::vector<std::unique_ptr<Call>> calls_;
  /// Whether a graph recorded now would likely serve again.
  bool is_steady_ = false;

  std::shared_ptr<OpaqueGraph> graph_;
  std::shared_ptr<OpaqueGraphInstance> instance_;
  // By step.
  std::vector<Nodes> nodes_;
  std::vector<bool> is_stale_;
};

}  // namespace fusile::cuda
