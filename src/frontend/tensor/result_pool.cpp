#include "frontend/tensor/result_pool.h"

#include <algorithm>
#include <ranges>

#include "runtime/output_cache.h"
#include "support/element_count.h"

namespace fusile::lazy {
namespace {

constexpr std::size_t kAllowanceBytes = std::size_t{128} << 20U;
// More than the results of a large training step, and few enough to search.
constexpr std::size_t kMostIdleBlocks = 4096;

}  // namespace

Array ResultPool::make_array(DType dtype, std::vector<i64> shape, const Backend& backend) {
  const std::size_t bytes = block_bytes_for(bytes_of(dtype, element_count(shape)));
  Memory memory = take(bytes, backend);
  lent_bytes_ += bytes;
  void* address = memory.get();
  const Memory loan(address,
                    [this, block = Block{std::move(memory), bytes}](void*) mutable { give_back(std::move(block)); });
  return Array::borrow(backend.device(), address, dtype, std::move(shape), {}, loan);
}

Memory ResultPool::take(std::size_t bytes, const Backend& backend) {
  std::unique_lock lock(mutex_);
  const auto fit = std::ranges::find(idle_.rbegin(), idle_.rend(), bytes, &Block::bytes);
  if (fit != idle_.rend()) {
    Memory memory = std::move(fit->memory);
    idle_.erase(std::next(fit).base());
    idle_bytes_ -= bytes;
    return memory;
  }
  lock.unlock();
  try {
    return backend.allocate(bytes);
  } catch (const Error&) {
    // What is only kept for later may be what the device lacks.
    lock.lock();
    std::deque<Block> dropped = std::exchange(idle_, {});
    idle_bytes_ = 0;
    lock.unlock();
    dropped.clear();
    return backend.allocate(bytes);
  }
}

void ResultPool::give_back(Block block) {
  std::vector<Block> dropped;  // Freed after the lock.
  const std::scoped_lock lock(mutex_);
  lent_bytes_ -= block.bytes;
  idle_bytes_ += block.bytes;
  idle_.push_back(std::move(block));
  while (idle_bytes_ > std::max(kAllowanceBytes, lent_bytes_.load()) || idle_.size() > kMostIdleBlocks) {
    idle_bytes_ -= dropped.emplace_back(std::move(idle_.front())).bytes;
    idle_.pop_front();
  }
}

}  // namespace fusile::lazy
