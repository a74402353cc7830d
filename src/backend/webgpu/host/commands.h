// The commands of a stream that have not been submitted yet, and its transfers.
#pragma once

#include <vector>

#include "backend/webgpu/host/memory.h"

namespace fusile::webgpu {

/// One dispatch, ready to be recorded.
struct BoundShader {
  const Pipeline* pipeline = nullptr;
  Owned<BindGroup> group;
  i64 workgroups = 0;
};

/// WebGPU moves whole words.
inline constexpr std::size_t kWordBytes = 4;

class Commands {
 public:
  explicit Commands(const Gpu& gpu) : gpu_(gpu) {}

  /// A kernel finds its workgroup's number as `y * columns + x`, and may get a few more than it needs.
  void dispatch(std::span<const BoundShader> shaders);
  /// In these three, the offsets and the bytes are whole words.
  void copy(const Place& to, const Place& from, std::size_t bytes);
  void clear(const Place& place, std::size_t bytes);
  void upload(const Place& to, const void* from, std::size_t bytes);
  /// The bytes arrive in `finish`.
  void download(void* to, const Place& from, std::size_t bytes);

  /// Submits what has been recorded, and waits for it.
  void finish();

 private:
  struct Download {
    /// It is kept for later ones.
    Owned<BufferObject> buffer;
    std::size_t capacity = 0;
    void* to = nullptr;
    std::size_t skipped = 0;
    std::size_t bytes = 0;
  };

  CommandEncoder* encoder();
  std::uint64_t submit();

  const Gpu& gpu_;
  Owned<CommandEncoder> encoder_;
  std::vector<Download> downloads_;
  std::size_t download_count_ = 0;
  std::size_t uploaded_bytes_ = 0;
};

}  // namespace fusile::webgpu
