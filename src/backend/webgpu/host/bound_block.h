// The launches of a block, with the bind groups and the uniforms of its latest call.
#pragma once

#include <vector>

#include "backend/webgpu/generator.h"
#include "backend/webgpu/host/commands.h"

namespace fusile::webgpu {

struct LoadedKernel final : Executable {
  LoadedKernel(const Kernel& kernel, GeneratedKernel generated, const Gpu& gpu);

  std::vector<Buffer> buffers;
  std::vector<int> sizes;
  std::vector<Shader> shaders;
  std::vector<Pipeline> pipelines;
};

class BoundBlock {
 public:
  /// One kernel, with the place of its first buffer among the block's. It must outlive the block.
  using Launch = std::pair<const LoadedKernel*, std::size_t>;

  BoundBlock(const std::vector<Launch>& launches, const Gpu& gpu);

  /// Binds again only what has changed since the last call.
  void record(Commands& commands, std::span<void* const> buffers, std::span<const i64> sizes);

  /// A bind group keeps its buffers. This lets go of those groups that have one whose memory has been freed.
  void release_freed();

  /// Whether a call with these buffers would leave its faults where the last one does.
  [[nodiscard]] bool keeps_faults(std::span<void* const> buffers) const;
  /// After the first, and then `Commands::finish`, the second sets the words that the calls were given for faults.
  void fetch_faults(Commands& commands);
  void deliver_faults() const;

 private:
  struct Entry {
    const LoadedKernel* kernel;
    const Shader* shader;
    std::size_t first_buffer;
    std::size_t argument_offset;
    std::size_t argument_bytes;
    std::size_t first_fault;
    std::vector<void*> bound;
  };

  void bind(Entry& entry, BoundShader& shader, std::span<void* const> buffers);
  void set_sizes(const Entry& entry, BoundShader& shader, std::span<const i64> sizes);

  const Gpu& gpu_;
  std::vector<Entry> entries_;
  std::vector<BoundShader> shaders_;
  std::optional<std::vector<i64>> sizes_;

  Owned<BufferObject> uniforms_;
  std::vector<std::byte> arguments_;
  bool has_new_arguments_ = true;

  /// For each index that may be bad: its place among the block's buffers, and the word that it was last given there.
  std::vector<std::pair<std::size_t, void*>> fault_words_;
  Place faults_;
  std::vector<std::uint32_t> fetched_faults_;
};

}  // namespace fusile::webgpu
