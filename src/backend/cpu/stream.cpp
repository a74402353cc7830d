#include "backend/cpu/stream.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "backend/cpu/driver.h"
#include "backend/cpu/fold_driver.h"
#include "backend/cpu/thread_pool.h"
#include "support/memory.h"

namespace fusile::cpu {
namespace {

/// Memory that only grows.
class Reserve {
 public:
  std::byte* at_least(i64 bytes, bool zeroed) {
    if (!memory_ || bytes > bytes_) {
      memory_.reset();
      memory_ = allocate_host(bytes);
      bytes_ = bytes;
      if (zeroed) std::memset(memory_.get(), 0, bytes);
    }
    return static_cast<std::byte*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
  i64 bytes_ = 0;
};

struct BlockedNest {
  Blocking blocking;
  i64 first_task = 0;
  /// Of a nest with arguments: its own sizes, and where its buffers are in `BlockedKernel::views`.
  std::vector<i64> sizes;
  std::optional<std::size_t> first_view;
};

/// A kernel's blocking for the sizes that it last ran with.
struct BlockedKernel {
  std::vector<i64> sizes;
  std::vector<BlockedNest> nests;
  i64 tasks = 0;
  /// Each is a buffer of the kernel, and a start in bytes.
  std::vector<std::pair<int, i64>> views;
  /// If set, the nests only say how much memory the driver needs, and there is a task for each of its threads.
  std::optional<FoldDriver> fold;
};

class CpuStream final : public Stream {
 public:
  explicit CpuStream(int threads) : workers_(threads) {}

  void launch(const Executable& executable, std::span<void* const> buffers, std::span<const i64> sizes) override {
    const int threads = prepare(executable, sizes);
    frame_.buffers = buffers.data();
    if (blocked_->fold) {
      std::vector<Workspace*> workspaces;
      for (Worker& worker : std::span(workers_).first(threads)) workspaces.push_back(&worker.workspace);
      blocked_->fold->run(frame_, workspaces);
      return;
    }
    views_.clear();
    for (const auto& [buffer, start] : blocked_->views) {
      views_.push_back(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(buffers[buffer]) + start));
    }
    const auto run = [](void* self, int worker, i64 task) { static_cast<CpuStream*>(self)->run(worker, task); };
    run_in_parallel({.count = blocked_->tasks, .run = run, .context = this}, threads);
  }

  /// All memory comes first, so that a run which lacks some has updated nothing in place.
  void launch_block(const LaunchBlock& block, std::span<void* const> buffers, std::span<const i64> sizes) override {
    if (&block != prepared_block_ || !std::ranges::equal(sizes, prepared_sizes_)) {
      for (const auto& step : block) prepare(*step.executable, sizes);
      prepared_sizes_.assign(sizes.begin(), sizes.end());
      prepared_block_ = &block;
    }
    Stream::launch_block(block, buffers, sizes);
  }

  void copy(const Array& to, const Array& from) override { std::memcpy(to.data(), from.data(), from.bytes()); }
  void synchronize() override {}

 private:
  struct alignas(2 * kAlignment) Worker {
    Reserve scratch;
    Workspace workspace;
  };

  /// Blocks a kernel and reserves its scratch memory. Returns how many threads it takes.
  int prepare(const Executable& executable, std::span<const i64> sizes) {
    kernel_ = &static_cast<const CompiledKernel&>(executable);
    blocked_ = &blocked_for(sizes);
    i64 scratch_bytes = 0;
    i64 zero_bytes = kFewestZeroBytes;
    std::size_t tiles = 0;
    for (const BlockedNest& blocked : blocked_->nests) {
      const Blocking& nest = blocked.blocking;
      scratch_bytes = std::max(scratch_bytes, nest.scratch_bytes);
      zero_bytes = std::max(zero_bytes, nest.zero_bytes);
      tiles = std::max(tiles, nest.tiles.size());
    }
    frame_ = {.sizes = sizes.data(), .zeros = zeros_.at_least(zero_bytes, true)};
    const auto threads = static_cast<int>(std::min<i64>(std::ssize(workers_), blocked_->tasks));
    // A worker moves its tiles' views all the time, so they share no cache line with anything else.
    const i64 view_bytes = ceil_divide(static_cast<i64>(tiles * sizeof(TileView)), kAlignment) * kAlignment;
    for (Worker& worker : std::span(workers_).first(threads)) {
      std::byte* scratch = worker.scratch.at_least(view_bytes + scratch_bytes + kAlignment, false);
      worker.workspace.tiles = reinterpret_cast<TileView*>(scratch);
      worker.workspace.scratch = scratch + view_bytes;
      worker.workspace.nest = nullptr;
    }
    return threads;
  }

  const BlockedKernel& blocked_for(std::span<const i64> sizes) {
    BlockedKernel& blocked = blockings_[kernel_];
    const auto is_unchanged = [&](int id) { return blocked.sizes[id] == sizes[id]; };
    if (!blocked.nests.empty() && std::ranges::all_of(kernel_->sizes, is_unchanged)) return blocked;
    BlockedKernel fresh{.sizes = {sizes.begin(), sizes.end()}};
    if (kernel_->folded) {
      fresh.tasks = fresh.fold.emplace(*kernel_->folded, kernel_->nests, sizes, std::ssize(workers_)).threads();
      for (Blocking& blocking : fresh.fold->blockings()) fresh.nests.push_back({std::move(blocking)});
      return blocked = std::move(fresh);
    }
    for (std::size_t position = 0; position < kernel_->nests.size(); ++position) {
      BlockedNest nest{.first_task = fresh.tasks};
      if (const std::optional<NestArguments>& arguments = kernel_->arguments[position]) {
        nest.first_view = fresh.views.size();
        for (const int id : arguments->sizes) nest.sizes.push_back(sizes[id]);
        for (const auto& [buffer, start] : arguments->buffers) fresh.views.emplace_back(buffer, evaluate(start, sizes));
      }
      nest.blocking = block_nest(kernel_->nests[position], nest.first_view ? std::span(nest.sizes) : sizes,
                                 static_cast<int>(workers_.size()));
      fresh.tasks += nest.blocking.tasks();
      fresh.nests.push_back(std::move(nest));
    }
    return blocked = std::move(fresh);
  }

  void run(int worker, i64 number) {
    const auto nest = std::prev(std::ranges::upper_bound(blocked_->nests, number, {}, &BlockedNest::first_task));
    const CompiledNest& compiled = kernel_->nests[nest - blocked_->nests.begin()];
    Frame frame = frame_;
    if (nest->first_view) {
      frame.buffers = &views_[*nest->first_view];
      frame.sizes = nest->sizes.data();
    }
    run_task(compiled, nest->blocking, frame, workers_[worker].workspace, number - nest->first_task);
  }

  std::vector<Worker> workers_;
  Reserve zeros_;
  std::unordered_map<const CompiledKernel*, BlockedKernel> blockings_;
  const LaunchBlock* prepared_block_ = nullptr;
  std::vector<i64> prepared_sizes_;

  // Of the launch in progress.
  const CompiledKernel* kernel_ = nullptr;
  const BlockedKernel* blocked_ = nullptr;
  std::vector<void*> views_;
  Frame frame_;
};

}  // namespace

std::unique_ptr<Stream> make_stream(int threads) { return std::make_unique<CpuStream>(threads); }

}  // namespace fusile::cpu
