#include "backend/cuda/replay.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/capture.h"

namespace fusile::cuda {
namespace {

// Updating and launching a graph costs the host about as much as launching two kernels.
constexpr std::size_t kFewestStepsInGraph = 3;

std::span<const NodeHandle> frontier_of(StreamHandle stream) {
  const std::optional<Capture> capture = capture_of(stream);
  if (!capture) FUSILE_UNREACHABLE();
  return capture->frontier;
}

}  // namespace

Replay::Replay(const LaunchBlock& block, SharedContext context)
    : block_(block), context_(std::move(context)), is_stale_(block.size()) {
  calls_.reserve(block.size());
  for (const Step& step : block) calls_.emplace_back(*step.executable);
}

void Replay::bind(std::span<void* const> buffers, std::span<const i64> sizes) {
  for (std::size_t step = 0; step < calls_.size(); ++step) {
    if (calls_[step].bind(block_[step].part_of(buffers), sizes)) is_stale_[step] = true;
  }
}

/// A launch without blocks has no node, through which its successors could wait for its predecessors.
bool Replay::has_empty_call() const { return std::ranges::any_of(calls_, &KernelCall::is_empty); }

void Replay::launch_in_order(StreamHandle stream) const {
  // Inputs count as settled, so whatever came before on the stream must have ended when the first kernel starts.
  Start start = Start::AfterEarlierWork;
  for (const KernelCall& call : calls_) {
    call.launch(stream, start);
    if (!call.is_empty()) start = Start::Early;
  }
}

std::vector<NodeHandle> Replay::record(StreamHandle stream) const {
  if (calls_.empty() || has_empty_call()) {
    launch_in_order(stream);
    return {};
  }
  const std::span<const NodeHandle> frontier = frontier_of(stream);
  const std::vector<NodeHandle> earlier_work(frontier.begin(), frontier.end());
  std::vector<NodeHandle> nodes;
  std::vector<bool> is_awaited(calls_.size());
  for (std::size_t step = 0; step < calls_.size(); ++step) {
    std::vector<NodeHandle> predecessors;
    for (const int earlier : block_[step].predecessors) {
      predecessors.push_back(nodes[earlier]);
      is_awaited[earlier] = true;
    }
    set_frontier(stream, predecessors.empty() ? earlier_work : predecessors);
    calls_[step].launch(stream, predecessors.empty() ? Start::AfterEarlierWork : Start::Early);
    FUSILE_ASSERT(frontier_of(stream).size() == 1);
    nodes.push_back(frontier_of(stream).front());
  }
  std::vector<NodeHandle> last;
  for (std::size_t step = 0; step < nodes.size(); ++step) {
    if (!is_awaited[step]) last.push_back(nodes[step]);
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
  if (!std::exchange(has_run_, true) || calls_.size() < kFewestStepsInGraph || has_empty_call()) {
    launch_in_order(stream);
    return;
  }
  if (!instance_) instantiate(own_stream);
  for (std::size_t step = 0; step < calls_.size(); ++step) {
    if (is_stale_[step]) calls_[step].update(instance_.get(), nodes_[step]);
    is_stale_[step] = false;
  }
  driver().check(driver().launch_graph(instance_.get(), stream), "launch a graph");
}

}  // namespace fusile::cuda
