// Memory for the outputs of calls. Asking a device's driver takes longer than a small model's run, and giving memory
// back to it waits for the whole device. On the host, the system clears each fresh page.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "runtime/backend.h"
#include "support/fork.h"

namespace fusile {

/// On the host, the allocator itself reuses smaller blocks.
inline constexpr std::size_t kLeastReusedHostBytes = 1 << 20;

/// The size of the block for so many bytes. Similar sizes get the same.
std::size_t block_bytes_for(std::size_t bytes);

/// Any number of threads may use it at once.
class OutputCache {
 public:
  /// An array for output number `position`. It may have the memory of an earlier one that nobody holds any more, but
  /// only of one made for the same queue, where all work on that comes first.
  Array make_array(std::size_t position, DType dtype, std::vector<i64> shape, const Queue& queue,
                   const Backend& backend);

  /// An array on the host, which likewise may have earlier memory if that is `backend`'s. `backend` may be null.
  Array make_host_array(std::size_t position, DType dtype, std::vector<i64> shape, const Backend* backend);

 private:
  struct Entry {
    Memory memory;
    std::size_t bytes = 0;
    Queue queue;
  };

  Memory take(std::size_t position, std::size_t bytes, const Queue& queue, const Backend& backend);

  Mutex mutex_;
  /// By position; the oldest first.
  std::map<std::size_t, std::vector<Entry>> entries_;
};

}  // namespace fusile
