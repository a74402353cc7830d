#include "support/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "support/error.h"
#include "support/headroom.h"

namespace fusile {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20U;
// Asking costs some tens of microseconds, which is little beside touching so many bytes.
constexpr std::size_t kLeastGuardedBytes = std::size_t{8} << 20U;

}  // namespace

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  if (bytes >= kLeastGuardedBytes) require_resident(bytes);
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kAlignment, bytes + 1) != 0) {
    fail("out of memory: {} bytes could not be allocated", bytes);
  }
  // Huge pages spare streamed weights most TLB misses, and fresh outputs most page faults.
  if (huge) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {memory, &std::free};
}

}  // namespace fusile
