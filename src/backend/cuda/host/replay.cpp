#include "backend/cuda/host/replay.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/host/capture.h"

namespace fusile::cuda {
namespace {

// Updating and launching a graph costs the host about as much as launching two kernels.
constexpr std::size_t kFewestStepsInGraph = 3;

Replay::Nodes frontier_of(StreamHandle stream) {
  const std::optional<Capture> capture = capture_of(stream);
  if (!capture) FUSILE_UNREACHABLE();
  return {capture->frontier.begin(), capture->frontier.end()};
}

}  // namespace

Replay::Replay(const LaunchBlock& block, SharedContext context)
    : block_(block), context_(std::move(context)), is_stale_(block.size()) {
  calls_.reserve(block.size());
  for (const Step& step : block) calls_.push_back(call_of(*step.executable));
}

void Replay::bind(std::span<void* const> buffers, std::span<const i64> sizes) {
  for (std::size_t step = 0; step < calls_.size(); ++step) {
    if (!calls_[step]->bind(block_[step].part_of(buffers), sizes)) continue;
    is_stale_[step] = true;
    if (calls_[step]->is_generated()) continue;
    // The parameters of a library's nodes are its own secret.
    instance_.reset();
    is_steady_ = false;
  }
}

/// A launch without blocks has no node, through which its successors could wait for its predecessors.
bool Replay::has_empty_call() const { return std::ranges::any_of(calls_, &Call::is_empty); }

void Replay::launch_in_order(StreamHandle stream) const {
  // Inputs count as read-only, so whatever came before on the stream must have ended when the first kernel starts.
  Start start = Start::AfterEarlierWork;
  for (const std::unique_ptr<Call>& call : calls_) {
    if (call->is_empty()) continue;
    call->launch(stream, start);
    start = call->is_generated() ? Start::Early : Start::AfterEarlierWork;
  }
}

std::vector<Replay::Nodes> Replay::record(StreamHandle stream) const {
  if (calls_.empty() || has_empty_call()) {
    launch_in_order(stream);
    return {};
  }
  const Nodes earlier_work = frontier_of(stream);
  std::vector<Nodes> nodes;
  std::vector<bool> is_awaited(calls_.size());
  for (std::size_t step = 0; step < calls_.size(); ++step) {
    const std::vector<int>& predecessors = block_[step].predecessors;
    Nodes awaited = predecessors.empty() ? earlier_work : Nodes();
    bool starts_early = !predecessors.empty();
    for (const int earlier : predecessors) {
      awaited.insert(awaited.end(), nodes[earlier].begin(), nodes[earlier].end());
      is_awaited[earlier] = true;
      starts_early = starts_early && calls_[earlier]->is_generated();
    }
    set_frontier(stream, awaited);
    calls_[step]->launch(stream, starts_early ? Start::Early : Start::AfterEarlierWork);
    nodes.push_back(frontier_of(stream));
  }
  Nodes last;
  for (std::size_t step = 0; step < nodes.size(); ++step) {
    if (!is_awaited[step]) last.insert(last.end(), nodes[step].begin(), nodes[step].end());
  }
  set_frontier(stream, last);
  return nodes;
}

void Replay::instantiate(StreamHandle own_stream) {
  const Driver& api = driver();
  api.check(api.begin_capture(own_stream, CaptureMode::Relaxed), "record a graph");
  const auto end_capture = [&] {
    GraphHandle graph = nullptr;
    const Status status = api.end_capture(own_stream, &graph);
    if (graph != nullptr) graph_ = own(graph, api.destroy_graph, context_);
    return status;
  };
  try {
    nodes_ = record(own_stream);
  } catch (...) {
    end_capture();
    throw;
  }
  api.check(end_capture(), "record a graph");
  GraphInstanceHandle instance = nullptr;
  api.check(api.instantiate(&instance, graph_.get(), 0), "instantiate a graph");
  instance_ = own(instance, api.destroy_instance, context_);
  is_stale_.assign(calls_.size(), false);
}

void Replay::launch(StreamHandle stream, StreamHandle own_stream) {
  // The first result should not wait for a graph that may never be used again.
  if (!std::exchange(is_steady_, true) || calls_.size() < kFewestStepsInGraph || has_empty_call()) {
    launch_in_order(stream);
    return;
  }
  if (!instance_) instantiate(own_stream);
  for (std::size_t step = 0; step < calls_.size(); ++step) {
    if (is_stale_[step]) calls_[step]->update(instance_.get(), nodes_[step].front());
    is_stale_[step] = false;
  }
  driver().check(driver().launch_graph(instance_.get(), stream), "launch a graph");
}

}  // namespace fusile::cuda
