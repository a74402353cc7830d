#include "runtime/profiler.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <set>
#include <utility>

#include "runtime/benchmark.h"

namespace fusile {
namespace {

std::set<int> tensors_in(const std::vector<Launch>& launches) {
  std::set<int> tensors;
  for (const Launch& launch : launches) tensors.insert(launch.tensors.begin(), launch.tensors.end());
  return tensors;
}

}  // namespace

void Profiler::launch(const LaunchList& list, std::size_t first, const LaunchBlock& block, Context& context) {
  const bool is_host = backend_.device().is_host();
  const bool is_cold =
      !is_host && outgrow_cache(list.tensors, tensors_in(list.at_run), context.sizes, backend_.target());
  for (std::size_t position = 0; position < block.size(); ++position) {
    const Step& step = block[position];
    Record& record = records_[&list.at_run[first + position]];
    ++record.launches;
    // The sizes of a loop's body may change with every trip, and a benchmark for each would take too long.
    if (!is_host && std::has_single_bit(static_cast<std::uint64_t>(record.launches))) {
      record.latest_us = benchmark_us(list, list.at_run[first + position], step, context, is_cold);
    }
    const auto start = std::chrono::steady_clock::now();
    context.stream->launch(*step.executable, step.part_of(context.buffers), context.sizes);
    const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    if (is_host) record.latest_us = taken.count();
    record.total_us += record.latest_us;
  }
}

double Profiler::benchmark_us(const LaunchList& list, const Launch& launch, const Step& step, Context& context,
                              bool is_cold) {
  const auto [entry, is_new] = benchmarked_.try_emplace({step.executable.get(), context.sizes, is_cold});
  if (is_new) {
    context.stream->synchronize();
    const Candidate alone{.executable = step.executable};
    const Benchmark benchmark{launch, list.tensors, context.sizes, is_cold, context.addresses};
    entry->second = run_benchmark(benchmark, std::span(&alone, 1), backend_).front().us;
  }
  return entry->second;
}

void Profiler::end_run() {
  for (auto& [launch, record] : records_) {
    const i64 launches = std::exchange(record.launches, 0);
    if (launches == 0) continue;
    record.runs.push_back({std::exchange(record.total_us, 0) / static_cast<double>(launches), launches});
  }
}

std::optional<Profiler::Timing> Profiler::timing_of(const Launch& launch) const {
  const auto found = records_.find(&launch);
  if (found == records_.end() || found->second.runs.empty()) return std::nullopt;
  std::vector<Timing> runs = found->second.runs;
  const auto median = runs.begin() + (std::ssize(runs) / 2);
  std::ranges::nth_element(runs, median, {}, &Timing::us);
  return *median;
}

}  // namespace fusile
