#include "backend/webgpu/host/stream.h"

#include <set>
#include <unordered_map>

#include "backend/webgpu/host/bound_block.h"

namespace fusile::webgpu {
namespace {

// So much freed memory may stay in the bind groups of idle blocks.
constexpr std::size_t kMostStaleBytes = std::size_t{32} << 20U;

const LoadedKernel* loaded(const Executable& executable) { return &dynamic_cast<const LoadedKernel&>(executable); }

class WebGpuStream final : public Stream {
 public:
  WebGpuStream(const Gpu& gpu, const ArrayCopy& array_copy) : gpu_(gpu), array_copy_(array_copy), commands_(gpu) {}

  void launch(const Executable& executable, std::span<void* const> buffers, std::span<const i64> sizes) override {
    record(std::make_shared<BoundBlock>(std::vector<BoundBlock::Launch>{{loaded(executable), 0}}, gpu_), buffers,
           sizes);
  }

  void launch_block(const LaunchBlock& block, std::span<void* const> buffers, std::span<const i64> sizes) override {
    std::shared_ptr<BoundBlock>& bound = blocks_[&block];
    if (!bound) {
      std::vector<BoundBlock::Launch> launches;
      for (const Step& step : block) launches.emplace_back(loaded(*step.executable), step.first_buffer);
      bound = std::make_shared<BoundBlock>(launches, gpu_);
    }
    if (recorded_.contains(bound) && !bound->keeps_faults(buffers)) synchronize();
    record(bound, buffers, sizes);
  }

  void copy(const Array& to, const Array& from) override { array_copy_.record(commands_, to, from); }

  void synchronize() override {
    const std::set<std::shared_ptr<BoundBlock>> recorded = std::exchange(recorded_, {});
    for (const auto& block : recorded) block->fetch_faults(commands_);
    commands_.finish();
    for (const auto& block : recorded) block->deliver_faults();
    if (freed_bytes() - released_bytes_ < kMostStaleBytes) return;
    released_bytes_ = freed_bytes();
    for (const auto& [launches, block] : blocks_) block->release_freed();
  }

 private:
  void record(const std::shared_ptr<BoundBlock>& block, std::span<void* const> buffers, std::span<const i64> sizes) {
    block->record(commands_, buffers, sizes);
    recorded_.insert(block);
  }

  const Gpu& gpu_;
  const ArrayCopy& array_copy_;
  Commands commands_;
  std::unordered_map<const LaunchBlock*, std::shared_ptr<BoundBlock>> blocks_;
  /// Since the last synchronization.
  std::set<std::shared_ptr<BoundBlock>> recorded_;
  std::size_t released_bytes_ = freed_bytes();
};

}  // namespace

std::unique_ptr<Stream> make_stream(const Gpu& gpu, const ArrayCopy& array_copy) {
  return std::make_unique<WebGpuStream>(gpu, array_copy);
}

}  // namespace fusile::webgpu
