// The device's memory is the host's.
#include "memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>

namespace emulator {
namespace {

// A multiple of any page size, and more than a row of tiles usually overshoots by.
constexpr std::size_t kGuardBytes = 1 << 20;
constexpr std::size_t kWidestAccess = 16;
// The rest of a larger allocation stays untouched, and so takes no memory.
constexpr std::size_t kMostPoisonedBytes = 64 << 20;

std::size_t round_up(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

struct Allocation {
  std::size_t bytes;
  std::unique_ptr<GuardedMemory> memory;
};

struct Heap {
  std::mutex mutex;
  std::map<const u8*, Allocation> allocations;
  std::size_t used = 0;
};

/// Never destroyed, since Fusile's static objects free memory too.
Heap& heap() {
  static auto* const kHeap = new Heap;
  return *kHeap;
}

std::size_t capacity() { return static_cast<std::size_t>(setting("MEMORY_KIB")) << 10; }

Result allocate(void** address, std::size_t bytes) {
  auto memory = std::make_unique<GuardedMemory>(bytes);
  u8* const first = memory->last(bytes);
  if (setting("RUNS") != 0) std::memset(first, kPoison, std::min(bytes, kMostPoisonedBytes));
  const std::scoped_lock lock(heap().mutex);
  heap().allocations.emplace(first, Allocation{bytes, std::move(memory)});
  heap().used += bytes;
  *address = first;
  return Result::Success;
}

}  // namespace

GuardedMemory::GuardedMemory(std::size_t bytes) : bytes_(round_up(bytes, kGuardBytes)) {
  void* const pages =
      mmap(nullptr, bytes_ + (2 * kGuardBytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  first_ = static_cast<u8*>(pages) + kGuardBytes;
  if (pages == MAP_FAILED || mprotect(first_, bytes_, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
}

GuardedMemory::~GuardedMemory() { munmap(first_ - kGuardBytes, bytes_ + (2 * kGuardBytes)); }

u8* GuardedMemory::last(std::size_t bytes) const { return first_ + bytes_ - round_up(bytes, kWidestAccess); }

std::string place_of(const void* address) {
  const auto* const byte = static_cast<const u8*>(address);
  const std::scoped_lock lock(heap().mutex);
  for (const auto& [first, allocation] : heap().allocations) {
    if (byte < first - kGuardBytes || byte >= first + allocation.bytes + kGuardBytes) continue;
    return format("byte %td of an allocation of %zu", byte - first, allocation.bytes);
  }
  return format("%p, which is near no allocation", address);
}

extern "C" {

Result cuDeviceTotalMem_v2(std::size_t* bytes, int /*device*/) {
  *bytes = capacity();
  return Result::Success;
}

Result cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  const std::scoped_lock lock(heap().mutex);
  *total = capacity();
  *free = *total - std::min(*total, heap().used);
  return Result::Success;
}

Result cuMemAlloc_v2(void** address, std::size_t bytes) {
  std::size_t free = 0;
  std::size_t total = 0;
  cuMemGetInfo_v2(&free, &total);
  return bytes > free ? Result::OutOfMemory : allocate(address, bytes);
}

Result cuMemHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) { return allocate(address, bytes); }

Result cuMemFree_v2(void* address) {
  const std::scoped_lock lock(heap().mutex);
  const auto freed = heap().allocations.extract(static_cast<u8*>(address));
  if (!freed) return refuse(Result::InvalidValue, "that address was not allocated");
  heap().used -= freed.mapped().bytes;
  return Result::Success;
}

Result cuMemFreeHost(void* address) { return cuMemFree_v2(address); }

}  // extern "C"

}  // namespace emulator
