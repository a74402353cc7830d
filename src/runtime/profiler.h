// Times the launches of real runs, on their real data.
//
// On the host a launch is timed where it stands in the run. A GPU's clock would cost as much as a small kernel, and
// keep neighbours from overlapping, so there each kernel is timed on a copy of its data, in a chain of launches.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "runtime/context.h"
#include "runtime/launch_list.h"

namespace fusile {

class Profiler {
 public:
  struct Timing {
    double us = 0;     ///< Of one launch: the median over the runs.
    i64 launches = 0;  ///< In one run.
  };

  explicit Profiler(const Backend& backend) : backend_(backend) {}

  /// Whether further runs make the times more exact.
  [[nodiscard]] bool gains_from_repeats() const { return backend_.device().is_host(); }

  /// Makes the launches of a program from number `first` on. `context` holds their buffers and sizes.
  void launch(const LaunchList& list, std::size_t first, const LaunchBlock& block, Context& context);
  void end_run();

  /// Absent if no run has made the launch.
  [[nodiscard]] std::optional<Timing> timing_of(const Launch& launch) const;

 private:
  struct Record {
    // Of the run in progress.
    double latest_us = 0;
    double total_us = 0;
    i64 launches = 0;

    std::vector<Timing> runs;
  };

  double benchmark_us(const LaunchList& list, const Launch& launch, const Step& step, Context& context, bool is_cold);

  const Backend& backend_;
  std::map<const Launch*, Record> records_;
  /// By the kernel, its sizes, and whether its weights were cold.
  std::map<std::tuple<const Executable*, std::vector<i64>, bool>, double> benchmarked_;
};

}  // namespace fusile
