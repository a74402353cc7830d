// Streams that are being captured into graphs. A context must be current.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "backend/cuda/host/driver.h"

namespace fusile::cuda {

struct Capture {
  std::uint64_t id = 0;
  GraphHandle graph = nullptr;
  /// The nodes that the stream's next one will follow. Valid until the stream is used again.
  std::span<const NodeHandle> frontier;
};

/// Throws if the capture has already failed.
std::optional<Capture> capture_of(StreamHandle stream);

void set_frontier(StreamHandle stream, std::span<const NodeHandle> nodes);

/// Keeps `resource` alive for as long as `graph`, its clones and its instances.
void tie_to_graph(GraphHandle graph, std::shared_ptr<const void> resource);

/// The driver releases a graph's resources on a thread that must not call it, so they wait for this. Returns whether
/// there were any.
bool free_what_graphs_released();

}  // namespace fusile::cuda
