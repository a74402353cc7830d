// Streams, which are synchronous, and graphs.
#include "streams.h"

#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/cuda/host/driver.h"
#include "launch.h"

namespace emulator {

using fusile::cuda::CaptureStatus;

/// A node's handle is its number, from one.
using Node = std::size_t;

struct Graph {
  std::vector<Work> work;
  std::vector<std::vector<Node>> dependencies;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct Stream {
  u64 id = 0;
  std::unique_ptr<Graph> capture;
  u64 capture_id = 0;
  std::vector<Node> frontier;
};

namespace {

u64 fresh_id() {
  static std::atomic<u64> next = 3;
  return next++;
}

/// Null, CU_STREAM_LEGACY or CU_STREAM_PER_THREAD.
bool is_default(const Stream* stream) { return reinterpret_cast<u64>(stream) <= 2; }
bool is_captured(const Stream* stream) { return !is_default(stream) && stream->capture; }

Result perform(const Work& work) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  try {
    if (setting("RUNS") != 0) work();
    return Result::Success;
  } catch (const std::exception& error) {
    return refuse(Result::LaunchFailed, error.what());
  }
}

void replay(const Graph& graph, Node node, std::vector<bool>& is_done) {
  if (is_done[node]) return;
  is_done[node] = true;
  for (const Node earlier : graph.dependencies[node - 1]) replay(graph, earlier, is_done);
  graph.work[node - 1]();
}

Result copy(void* to, const void* from, std::size_t bytes, Stream* stream) {
  return submit(stream, [=] { std::memmove(to, from, bytes); });
}

template <typename T>
Result destroy(T* object) {
  delete object;
  return Result::Success;
}

}  // namespace

Result submit(Stream* stream, Work work) {
  if (!is_captured(stream)) return perform(work);
  stream->capture->work.push_back(std::move(work));
  stream->capture->dependencies.push_back(stream->frontier);
  stream->frontier = {stream->capture->work.size()};
  return Result::Success;
}

extern "C" {

Result cuMemcpyDtoDAsync_v2(void* to, const void* from, std::size_t bytes, Stream* stream) {
  return copy(to, from, bytes, stream);
}

Result cuMemcpyHtoDAsync_v2(void* to, const void* from, std::size_t bytes, Stream* stream) {
  return copy(to, from, bytes, stream);
}

Result cuMemcpyDtoHAsync_v2(void* to, const void* from, std::size_t bytes, Stream* stream) {
  return copy(to, from, bytes, stream);
}

Result cuStreamCreate(Stream** stream, unsigned /*flags*/) {
  *stream = new Stream{.id = fresh_id()};
  return Result::Success;
}

Result cuStreamDestroy_v2(Stream* stream) { return destroy(stream); }

Result cuStreamSynchronize(const Stream* stream) {
  return is_captured(stream) ? refuse(Result::CaptureUnsupported, "the stream is being captured") : Result::Success;
}

Result cuStreamGetId(const Stream* stream, u64* id) {
  *id = is_default(stream) ? reinterpret_cast<u64>(stream) : stream->id;
  return Result::Success;
}

Result cuStreamBeginCapture_v2(Stream* stream, int /*mode*/) {
  if (is_default(stream) || stream->capture) return refuse(Result::CaptureUnsupported, "the stream cannot be captured");
  *stream = {.id = stream->id, .capture = std::make_unique<Graph>(), .capture_id = fresh_id()};
  return Result::Success;
}

Result cuStreamEndCapture(Stream* stream, Graph** graph) {
  *graph = stream->capture.release();
  return Result::Success;
}

Result cuStreamGetCaptureInfo_v2(const Stream* stream, CaptureStatus* status, u64* id, Graph** graph,
                                 const Node** frontier, std::size_t* count) {
  *status = is_captured(stream) ? CaptureStatus::Active : CaptureStatus::None;
  if (!is_captured(stream)) return Result::Success;
  *id = stream->capture_id;
  *graph = stream->capture.get();
  *frontier = stream->frontier.data();
  *count = stream->frontier.size();
  return Result::Success;
}

Result cuStreamUpdateCaptureDependencies(Stream* stream, const Node* nodes, std::size_t count, unsigned /*flags*/) {
  stream->frontier = std::vector(nodes, nodes + count);
  return Result::Success;
}

Result cuGraphInstantiateWithFlags(Graph** instance, const Graph* graph, u64 /*flags*/) {
  *instance = new Graph(*graph);
  return Result::Success;
}

Result cuGraphDestroy(Graph* graph) { return destroy(graph); }
Result cuGraphExecDestroy(Graph* instance) { return destroy(instance); }

Result cuGraphExecKernelNodeSetParams_v2(Graph* instance, Node node, const fusile::cuda::KernelNodeParameters* given) {
  auto* const call = instance->work.at(node - 1).target<Call>();
  return call != nullptr ? call->update(*given) : refuse(Result::InvalidValue, "the node is no kernel's");
}

/// Later nodes go first wherever the graph allows that, so that a missing edge shows.
Result cuGraphLaunch(const Graph* instance, Stream* stream) {
  return submit(stream, [instance] {
    std::vector<bool> is_done(instance->work.size() + 1);
    for (Node node = instance->work.size(); node > 0; --node) replay(*instance, node, is_done);
  });
}

Result cuUserObjectCreate(std::shared_ptr<void>** handle, void* object, void (*release)(void*), unsigned /*references*/,
                          unsigned /*flags*/) {
  *handle = new std::shared_ptr<void>(object, release);
  return Result::Success;
}

Result cuGraphRetainUserObject(Graph* graph, std::shared_ptr<void>* handle, unsigned /*references*/,
                               unsigned /*flags*/) {
  graph->user_objects.push_back(*handle);
  return destroy(handle);
}

}  // extern "C"

}  // namespace emulator
