#include "runtime/value_pool.h"

#include <algorithm>
#include <bit>

#include "support/error.h"

namespace fusile {
namespace {

constexpr std::size_t kLeastBytes = 256;

}  // namespace

Memory ValuePool::lend(std::size_t bytes, const Backend& backend) {
  // With powers of two, a value that grows in every trip allocates seldom, and all it leaves behind is less than
  // itself.
  const std::size_t rounded = std::bit_ceil(std::max(bytes, kLeastBytes));
  const auto is_free = [](const Block& block) { return block.memory.use_count() == 1; };
  for (const Block& block : blocks_) {
    if (block.bytes >= bytes && block.bytes <= rounded && is_free(block)) return block.memory;
  }
  try {
    return blocks_.emplace_back(backend.allocate(rounded), rounded).memory;
  } catch (const Error&) {
    std::erase_if(blocks_, is_free);
    return blocks_.emplace_back(backend.allocate(bytes), bytes).memory;
  }
}

std::size_t ValuePool::bytes() const {
  std::size_t total = 0;
  for (const Block& block : blocks_) total += block.bytes;
  return total;
}

}  // namespace fusile
