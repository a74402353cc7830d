// Runs a kernel with a fold: all its steps within one launch.
//
// Either each thread takes some rows through all steps on its own, or all threads share the columns of each step.
#pragma once

#include "backend/cpu/driver.h"
#include "backend/cpu/nest_calls.h"
#include "nest/loop_work.h"

namespace fusile::cpu {

/// The kernel's nests for a range of the rows, which two further sizes give.
std::vector<NestCall> calls_of_fold(const Kernel& kernel);

/// For one set of sizes. The kernel and its nests must outlive it.
class FoldDriver {
 public:
  FoldDriver(const Kernel& kernel, std::span<const CompiledNest> nests, std::span<const i64> sizes, int threads);

  /// All that its workers need memory for.
  [[nodiscard]] std::vector<Blocking> blockings() const;
  [[nodiscard]] int threads() const { return threads_; }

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
  /// Between two chances to interrupt the run.
  i64 steps_per_round_ = 1;
  i64 band_rows_ = 1;
  i64 bands_ = 1;
  int threads_ = 1;
  /// With more than one, a thread begins each step with the piece of the weights that it has read last.
  int pieces_ = 1;
  Band full_;
  Band last_;
};

}  // namespace fusile::cpu
