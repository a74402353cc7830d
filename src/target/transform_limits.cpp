#include "target/transform_limits.h"

namespace fusile {
namespace {

// So many of the longest rows fit on chip: a signal, a filter and their product.
constexpr i64 kLongestRowsOnChip = 3;
// A GPU's block has threads and registers for no more, and a CPU's tables of roots would crowd out the rows.
constexpr i64 kMostRowBytes = 64 << 10;

}  // namespace

i64 bytes_on_chip(DType part, i64 length) {
  return static_cast<i64>(bytes_of(complex_type(part), length + (length / 8) + 2));
}

i64 longest_transform(DType part, const Target& target) {
  i64 length = kMostRowBytes / static_cast<i64>(bytes_of(complex_type(part)));
  while (length > 2 && kLongestRowsOnChip * bytes_on_chip(part, length) > target.local_bytes) length /= 2;
  return length;
}

}  // namespace fusile
