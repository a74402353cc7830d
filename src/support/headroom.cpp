#include "support/headroom.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <exception>
#include <fstream>
#include <new>

#include "support/arithmetic.h"
#include "support/control_groups.h"
#include "support/error.h"

namespace fusile {
namespace {

// The stack must be able to grow, whatever the heap has taken.
constexpr std::size_t kBytesToStart = std::size_t{4} << 20U;

/// A process may be moved and its limit changed, so it is read again once in a second.
std::size_t group_limit() {
  static std::atomic<std::time_t> read_at = 0;
  static std::atomic<i64> bytes = GroupLimits::kNone;
  if (const std::time_t now = std::time(nullptr); now != read_at) {
    bytes = read_group_limits().memory_bytes;
    read_at = now;
  }
  return static_cast<std::size_t>(bytes.load());
}

/// What the process holds and the kernel cannot drop, as it can the pages of files.
std::size_t anonymous_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::size_t of_files = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
  return (resident - of_files) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace

bool can_map(std::size_t bytes) {
  void* const probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

void require_resident(std::size_t bytes) {
  struct sysinfo machine{};
  sysinfo(&machine);
  const std::size_t physical = machine.totalram * machine.mem_unit;
  const std::size_t limit = std::min(physical, group_limit());
  const std::size_t held = anonymous_bytes();
  if (bytes > limit || held + bytes > limit + (machine.freeswap * machine.mem_unit)) {
    fail("out of memory: {} bytes are needed; {} {}, and this process holds {}", bytes,
         limit < physical ? "its control group allows" : "this machine has", limit, held);
  }
}

void require_headroom(std::size_t bytes, std::string_view purpose) {
  if (!can_map(bytes)) fail("out of memory: {} bytes must be free to {}", bytes, purpose);
  require_resident(bytes);
}

void run_compiler(const std::function<void()>& work) {
  // A thread's first exception allocates its record of them, and ends the process if it cannot.
  [[maybe_unused]] const volatile int pending = std::uncaught_exceptions();
  if (!can_map(kBytesToStart)) fail("out of memory: {} bytes must be free to compile a model", kBytesToStart);
  try {
    work();
  } catch (const std::bad_alloc&) {
    fail("out of memory while compiling");
  }
}

}  // namespace fusile
