// Runs a kernel with a fold: all its steps within one launch.
//
// Either each thread takes some rows through all steps on its own, or all threads share the columns of each step.
#pragma once

#include "backend/cpu/driver.h"
#include "backend/cpu/nest_calls.h"

namespace fusile::cpu {

/// The kernel's nests for a range of the rows, which two further sizes give.
std::vector<NestCall> calls_of_fold(const Kernel& kernel);

/// With several bands, each has one thread at a time. A single one has all `threads`.
struct FoldDivision {
  i64 rows = 1;
  i64 band_rows = 1;
  i64 bands = 1;
  int threads = 1;
  double us_per_step = 0;
};

/// The faster way, with up to so many threads.
FoldDivision divide_fold(const Kernel& kernel, std::span<const i64> sizes, int threads);

/// For one set of sizes. The kernel and its nests must outlive it.
class FoldDriver {
 public:
  FoldDriver(const Kernel& kernel, std::span<const CompiledNest> nests, std::span<const i64> sizes, int threads);

  /// All that its workers need memory for.
  [[nodiscard]] std::vector<Blocking> blockings() const;
  [[nodiscard]] int threads() const { return division_.threads; }

  /// `frame` has the buffers and the zeros. There is a workspace for each thread.
  void run(const Frame& frame, std::span<Workspace* const> workspaces) const;

 private:
  /// Some rows, and each nest's blocking for so many.
  struct Band {
    std::vector<i64> sizes;
    std::vector<Blocking> blockings;
  };
  class Runner;

  [[nodiscard]] Band band_of(std::span<const i64> sizes, i64 rows, int threads) const;

  const Kernel* kernel_;
  std::span<const CompiledNest> nests_;
  i64 steps_ = 0;
  FoldDivision division_;
  Band full_;
  Band last_;
};

}  // namespace fusile::cpu
