#include "backend/webgpu/host/memory.h"

#include <atomic>
#include <map>
#include <mutex>

#include "support/error.h"
#include "support/fork.h"

namespace fusile::webgpu {
namespace {

// No 64-bit processor maps these, so the host cannot read one by mistake.
constexpr std::uintptr_t kFirstAddress = std::uintptr_t{1} << 61U;
constexpr i64 kGap = 256;

class AddressSpace {
 public:
  std::uintptr_t add(Place place) {
    const std::scoped_lock lock(mutex_);
    const std::uintptr_t start = next_;
    next_ += round_up(static_cast<i64>(place.bytes_left) + 1, kGap);
    places_.emplace(start, std::move(place));
    return start;
  }

  Place remove(std::uintptr_t start) {
    const std::scoped_lock lock(mutex_);
    freed_bytes_ += places_.at(start).bytes_left;
    return std::move(places_.extract(start).mapped());
  }

  [[nodiscard]] std::size_t freed_bytes() const { return freed_bytes_; }

  std::optional<Place> find(std::uintptr_t address) {
    const std::scoped_lock lock(mutex_);
    const auto after = places_.upper_bound(address);
    if (after == places_.begin()) return std::nullopt;
    const auto& [start, whole] = *std::prev(after);
    const std::size_t offset = address - start;
    if (offset > whole.bytes_left) return std::nullopt;
    return Place{whole.buffer, offset, whole.bytes_left - offset};
  }

 private:
  Mutex mutex_;
  std::map<std::uintptr_t, Place> places_;
  std::uintptr_t next_ = kFirstAddress;
  std::atomic<std::size_t> freed_bytes_ = 0;
};

AddressSpace& address_space() {
  // Never destroyed: arrays may outlive every static object.
  static auto* const space = new AddressSpace;
  return *space;
}

}  // namespace

Place allocate_place(const Gpu& gpu, std::size_t bytes) {
  const Adapter& adapter = gpu.adapter();
  if (bytes > adapter.limits.storage_binding_bytes) {
    fail("a tensor has {} bytes, but {} binds at most {} at once", bytes, adapter.name,
         adapter.limits.storage_binding_bytes);
  }
  const i64 padded = round_up(std::max<i64>(static_cast<i64>(bytes), 1), kPadding);
  return {.buffer = gpu.make_buffer(padded, Usage::Storage), .bytes_left = bytes};
}

Memory allocate_memory(const Gpu& gpu, std::size_t bytes) {
  const std::uintptr_t start = address_space().add(allocate_place(gpu, bytes));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(start), [start](void*) { address_space().remove(start); }};
}

std::size_t freed_bytes() { return address_space().freed_bytes(); }

std::optional<Place> find_place(const void* address) {
  return address_space().find(reinterpret_cast<std::uintptr_t>(address));
}

Place place_of(const void* address) {
  std::optional<Place> place = find_place(address);
  if (!place) fail("an array on a WebGPU device lies in memory that Fusile has freed, or never allocated");
  return *std::move(place);
}

}  // namespace fusile::webgpu
