// An adapter's device: its objects, its queue and its errors. Any number of threads may use it at once.
#pragma once

#include <atomic>
#include <span>

#include "backend/webgpu/host/adapter.h"
#include "support/fork.h"

namespace fusile::webgpu {

/// Its first binding is a uniform, and the others are storage.
struct Pipeline {
  Owned<ComputePipeline> handle;
  Owned<BindGroupLayout> layout;
};

class Gpu {
 public:
  /// The device is never released: wgpu-native would end the process if it had been lost.
  explicit Gpu(const Adapter& adapter);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() = default;

  [[nodiscard]] const Adapter& adapter() const { return adapter_; }
  /// They throw in a forked child, which must not call the driver.
  [[nodiscard]] DeviceObject* device() const;
  [[nodiscard]] QueueObject* queue() const;

  /// Throws if the device is lost, or if a call of this thread has failed since the last check.
  void check(std::string_view action) const;

  [[nodiscard]] Owned<BufferObject> make_buffer(std::size_t bytes, Usage usage) const;
  [[nodiscard]] Pipeline make_pipeline(std::string_view name, std::string_view source,
                                       std::span<const BindingType> storage) const;
  /// The entries are numbered here.
  [[nodiscard]] Owned<BindGroup> make_group(const Pipeline& pipeline, std::span<GroupEntry> entries) const;

  /// Also sends the writes that are queued. Returns the submission's number.
  std::uint64_t submit(CommandEncoder* commands) const;
  void wait_for(std::uint64_t submission) const;

 private:
  void refuse_forked_child() const;

  const Adapter& adapter_;
  DeviceObject* device_ = nullptr;
  QueueObject* queue_ = nullptr;
  std::atomic<bool> is_lost_ = false;
  int fork_count_ = fork_count();
};

}  // namespace fusile::webgpu
