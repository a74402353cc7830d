#include "backend/cuda/host/capture.h"

#include <mutex>
#include <vector>

#include "support/error.h"

namespace fusile::cuda {
namespace {

using Resource = std::shared_ptr<const void>;

struct Released {
  std::mutex mutex;
  std::vector<Resource> resources;
};

/// Never destroyed: the host program's graphs may outlive this library's static objects.
Released& released() {
  static auto* const kReleased = new Released;
  return *kReleased;
}

void release(void* tied) {
  const std::unique_ptr<Resource> resource(static_cast<Resource*>(tied));
  const std::scoped_lock lock(released().mutex);
  released().resources.push_back(std::move(*resource));
}

}  // namespace

std::optional<Capture> capture_of(StreamHandle stream) {
  CaptureStatus status = CaptureStatus::None;
  Capture capture;
  const NodeHandle* nodes = nullptr;
  std::size_t count = 0;
  driver().check(driver().capture_info(stream, &status, &capture.id, &capture.graph, &nodes, &count), "use the stream");
  if (status == CaptureStatus::None) return std::nullopt;
  if (status != CaptureStatus::Active)
    fail("the stream is being captured, and an earlier error has spoiled the capture");
  capture.frontier = {nodes, count};
  return capture;
}

void set_frontier(StreamHandle stream, std::span<const NodeHandle> nodes) {
  driver().check(driver().update_dependencies(stream, nodes.data(), nodes.size(), DependencyFlags::Set),
                 "order the launches of a graph");
}

void tie_to_graph(GraphHandle graph, Resource resource) {
  const Driver& api = driver();
  auto tied = std::make_unique<Resource>(std::move(resource));
  UserObjectHandle object = nullptr;
  api.check(api.create_user_object(&object, tied.get(), release, 1, UserObjectFlags::NoDestructorSync),
            "tie memory to a graph");
  static_cast<void>(tied.release());  // NOLINT(bugprone-unused-return-value): the driver owns it now.
  api.check(api.retain_user_object(graph, object, 1, RetainFlags::Move), "tie memory to a graph");
}

bool free_what_graphs_released() {
  std::vector<Resource> resources;
  {
    const std::scoped_lock lock(released().mutex);
    resources.swap(released().resources);
  }
  return !resources.empty();
}

}  // namespace fusile::cuda
