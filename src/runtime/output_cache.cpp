#include "runtime/output_cache.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "support/element_count.h"

namespace fusile {
namespace {

// A loop holds its last result while it computes the next, so this serves two streams.
constexpr std::size_t kMostEntries = 4;
// Sizes that differ by less than an eighth, as from one step of decoding to the next, mostly share their memory.
constexpr std::size_t kSizesPerDoubling = 8;
constexpr std::size_t kLeastStepBytes = 512;
// On the host, larger blocks would hold too much memory.
constexpr std::size_t kMostHostBytes = 64 << 20;

}  // namespace

std::size_t block_bytes_for(std::size_t bytes) {
  const std::size_t step = std::max(std::bit_floor(bytes) / kSizesPerDoubling, kLeastStepBytes);
  return (bytes + step - 1) / step * step;
}

Array OutputCache::make_array(std::size_t position, DType dtype, std::vector<i64> shape, const Queue& queue,
                              const Backend& backend) {
  // The memory of a captured call belongs to its graph.
  if (queue.is_captured) return backend.make_array(dtype, std::move(shape));
  const Memory memory = take(position, block_bytes_for(bytes_of(dtype, element_count(shape))), queue, backend);
  return Array::borrow(backend.device(), memory.get(), dtype, std::move(shape), {}, memory);
}

Array OutputCache::make_host_array(std::size_t position, DType dtype, std::vector<i64> shape, const Backend* backend) {
  const std::size_t bytes = bytes_of(dtype, element_count(shape));
  if (backend == nullptr || !backend->device().is_host() || bytes < kLeastReusedHostBytes || bytes > kMostHostBytes) {
    return {dtype, std::move(shape)};
  }
  return make_array(position, dtype, std::move(shape), {}, *backend);
}

Memory OutputCache::take(std::size_t position, std::size_t bytes, const Queue& queue, const Backend& backend) {
  const std::scoped_lock lock(mutex_);
  std::vector<Entry>& entries = entries_[position];
  const auto is_free = [&](const Entry& entry) { return entry.queue == queue && entry.memory.use_count() == 1; };
  const auto fit =
      std::ranges::find_if(entries, [&](const Entry& entry) { return is_free(entry) && entry.bytes == bytes; });
  if (fit != entries.end()) {
    // Its last holder may have been another thread, and reading the count orders nothing.
    std::atomic_thread_fence(std::memory_order_acquire);
    return fit->memory;
  }
  // Those of other sizes go only once there are enough, so that calls may alternate between two.
  if (entries.size() == kMostEntries) {
    const auto unused = std::ranges::find_if(entries, is_free);
    entries.erase(unused != entries.end() ? unused : entries.begin());
  }
  try {
    return entries.emplace_back(backend.allocate(bytes), bytes, queue).memory;
  } catch (const Error&) {
    // What is only kept for later may be what the device lacks.
    for (auto& [other, kept] : entries_) kept.clear();
    return backend.allocate(bytes);
  }
}

}  // namespace fusile
