// A radix sort, from the lowest digit up, over just the bits in which the keys differ.
#include "backend/cpu/sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

namespace fusile::cpu {
namespace {

// Up to here, comparing takes less time than clearing and summing the counts of the digits.
constexpr std::size_t kLongestComparedRow = 48;
// With more digits, the places that a pass writes to no longer stay in the cache.
constexpr int kWidestDigit = 11;

struct Entry {
  i64 key;
  i64 position;

  auto operator<=>(const Entry&) const = default;
};

/// Returns whichever of the two then holds the sorted entries.
std::span<Entry> sort_by_digits(std::span<Entry> entries, std::span<Entry> spare) {
  const auto [least, most] = std::ranges::minmax(entries, {}, &Entry::key);
  const auto distance = [base = static_cast<std::uint64_t>(least.key)](const Entry& entry) {
    return static_cast<std::uint64_t>(entry.key) - base;
  };
  const auto bits = static_cast<i64>(std::bit_width(distance(most)));
  if (bits == 0) return entries;
  const i64 widest = std::min(kWidestDigit, static_cast<int>(std::bit_width(entries.size())));
  const i64 width = ceil_divide(bits, ceil_divide(bits, widest));
  std::array<i64, std::size_t{1} << kWidestDigit> storage;  // NOLINT(*-member-init): each pass clears its part.
  const std::span<i64> places = std::span(storage).first(std::size_t{1} << width);
  for (i64 shift = 0; shift < bits; shift += width) {
    const auto digit = [&](const Entry& entry) { return (distance(entry) >> shift) & (places.size() - 1); };
    std::ranges::fill(places, 0);
    for (const Entry& entry : entries) ++places[digit(entry)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), i64{0});
    for (const Entry& entry : entries) spare[places[digit(entry)]++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

}  // namespace

i64 sort_scratch_bytes(i64 length) { return checked_multiply(length, 2 * sizeof(Entry)); }

void replace_with_order(std::byte* row, i64 length, std::byte* scratch) {
  std::span entries(reinterpret_cast<Entry*>(scratch), length);
  for (i64 i = 0; i < length; ++i) {
    std::memcpy(&entries[i].key, row + (i * sizeof(i64)), sizeof(i64));
    entries[i].position = i;
  }
  if (entries.size() <= kLongestComparedRow) {
    std::ranges::sort(entries);
  } else {
    entries = sort_by_digits(entries, {entries.data() + length, entries.size()});
  }
  for (i64 i = 0; i < length; ++i) std::memcpy(row + (i * sizeof(i64)), &entries[i].position, sizeof(i64));
}

}  // namespace fusile::cpu
