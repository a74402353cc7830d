#include "support/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "support/error.h"

namespace fusile {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20U;

std::size_t physical_memory() {
  static const auto bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return bytes;
}

}  // namespace

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  // Under overcommit an absurd request can succeed, and the process is then killed for touching it.
  if (bytes > physical_memory())
    fail("out of memory: {} bytes are needed; this machine has {}", bytes, physical_memory());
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
