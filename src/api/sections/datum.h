// The values that pass from one section to the next during a run.
#pragma once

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

/// It has an array or numbers or, in a rehearsal, perhaps neither.
struct Datum {
  DType dtype = DType::Float32;
  std::vector<i64> shape;
  Steadiness steady;
  std::optional<Array> array;
  /// What the array lies in, if the run may overwrite that. A pool or the call keeps one further reference.
  Memory memory;
  /// The elements of an integer or bool tensor that the host knows.
  std::optional<std::vector<i64>> numbers;
};

using DatumPtr = std::shared_ptr<const Datum>;

inline i64 element_count(const Datum& datum) {
  i64 count = 1;
  for (const i64 size : datum.shape) count = checked_multiply(count, size);
  return count;
}

/// Whether the host knows the same of both.
inline bool are_alike(const DatumPtr& a, const DatumPtr& b) {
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
