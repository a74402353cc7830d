// Shape bucketing for one kernel: fits a kernel with open sizes to the sizes of a call, rounded up.
//
// The fitted kernel has the same buffers and computes the same. It has other typical sizes and tighter bounds, and may
// spell a size s as 8 * (s / 8), which shows that vectors and tiles are whole. So no schedule needs to know of buckets.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "nest/kernel.h"
#include "support/error.h"

namespace fusile {

/// The sizes that round up to `most`, and that `multiple` divides.
struct Bucket {
  i64 most = 0;
  i64 multiple = 1;

  auto operator<=>(const Bucket&) const = default;
};

/// Sizes that have the same one are in the same bucket of every kernel.
Bucket finest_bucket_of(i64 size);

/// A back end throws it for a kernel that it cannot schedule at these typical sizes.
class NoSchedule : public Error {
 public:
  using Error::Error;
};

class KernelBuckets {
 public:
  /// One for each of `sizes()`. With none, the kernel stays as it was planned.
  using Choice = std::vector<Bucket>;

  /// Only the symbols in `allowed` get buckets.
  KernelBuckets(Kernel kernel, const std::set<int>& allowed);

  /// The ids of the symbols that have buckets.
  [[nodiscard]] std::vector<int> sizes() const;
  /// `sizes` holds the value of every symbol, by id.
  [[nodiscard]] Choice choose(std::span<const i64> sizes) const;
  /// All that `choose` gives while each symbol is within its range.
  [[nodiscard]] std::set<Choice> choices_within(std::span<const Interval> ranges) const;
  [[nodiscard]] Kernel fit(const Choice& choice) const;

 private:
  struct OpenSize {
    int id = 0;
    Interval bounds;
    /// Knowing of a larger divisor would gain nothing.
    i64 largest_multiple = 1;
    /// Such a row can stay in registers if it is known to be short.
    bool is_row_length = false;
  };

  void note_needs(const Nest& nest);
  void want_multiple(const Expr& size, i64 multiple);
  [[nodiscard]] Bucket bucket_of(const OpenSize& open, i64 size) const;
  [[nodiscard]] std::vector<i64> typical_sizes_of(const Choice& choice) const;
  [[nodiscard]] Kernel respelled(const Choice& choice, bool narrows) const;
  [[nodiscard]] Choice unless_small(Choice choice) const;

  Kernel kernel_;
  std::vector<OpenSize> open_;
};

}  // namespace fusile
