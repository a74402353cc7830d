// The values that pass from one section to the next during a run.
#pragma once

#include <algorithm>
#include <bitset>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "ops/folding.h"
#include "runtime/backend.h"

namespace fusile::sections {

/// What is likely to be the same in every run. Kernels take these as constants, until one is seen to change.
struct Steadiness {
  std::bitset<kMaxRank> sizes;
  std::bitset<ops::kMaxFoldedSizes> numbers;
};

struct Datum;
using DatumPtr = std::shared_ptr<const Datum>;

/// A tensor has an array or numbers or, in a shape-only run, perhaps neither.
struct Datum {
  DType dtype = DType::Float32;
  std::vector<i64> shape;
  Steadiness steady;
  std::optional<Array> array;
  /// What the array lies in, if the run may overwrite that. A pool or the call keeps one further reference.
  Memory memory;
  /// The elements of an integer or bool tensor that the host knows.
  std::optional<std::vector<i64>> numbers;
  /// Of a list, which has nothing else.
  std::optional<std::vector<DatumPtr>> items;
  bool is_absent = false;
};

inline DatumPtr list_of(std::vector<DatumPtr> items, bool is_absent = false) {
  return std::make_shared<const Datum>(Datum{.items = std::move(items), .is_absent = is_absent});
}

/// A scalar that the host knows.
inline DatumPtr number(i64 value, DType dtype = DType::Int64) {
  return std::make_shared<const Datum>(Datum{.dtype = dtype, .numbers = std::vector<i64>{value}});
}

inline i64 element_count(const Datum& datum) {
  i64 count = 1;
  for (const i64 size : datum.shape) count = checked_multiply(count, size);
  return count;
}

/// Whether the host knows the same of both.
inline bool are_alike(const DatumPtr& a, const DatumPtr& b) {
  if (a->items || b->items) {
    return a->items && b->items && a->is_absent == b->is_absent && std::ranges::equal(*a->items, *b->items, are_alike);
  }
  return a->dtype == b->dtype && a->shape == b->shape && a->numbers == b->numbers;
}

/// The state of a run.
struct Frame {
  /// By variable.
  std::vector<DatumPtr> values;
  /// To the questions of the statement at hand, by their numbers.
  std::map<int, DatumPtr> answers;
};

}  // namespace fusile::sections
