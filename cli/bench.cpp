#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include "commands.h"
#include "files.h"
#include "text.h"

namespace fusile::cli {
namespace {

using Clock = std::chrono::steady_clock;

// A CPU's speed drifts, so the programs take turns.
constexpr int kTurns = 5;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// By nearest rank.
double percentile(std::vector<double> samples, double percent) {
  std::ranges::sort(samples);
  return samples[static_cast<std::size_t>(std::ceil(percent / 100 * static_cast<double>(samples.size()))) - 1];
}

/// From /proc, because getrusage also counts the process that this one replaced.
double peak_resident_bytes() {
  constexpr std::string_view kLabel = "VmHWM:";
  const std::string status = read_file("/proc/self/status");
  const std::size_t line = status.find(kLabel);
  return line == std::string::npos ? NAN : std::stod(status.substr(line + kLabel.size())) * 1024;
}

/// One column of the table.
struct Contestant {
  Contestant(const Job& job, Clock::time_point start)
      : name(job.fuse ? "fused" : "unfused"), model(load_model(job)), load_ms(milliseconds_since(start)) {}

  [[nodiscard]] double time_run(const NamedArrays& inputs) const {
    const Clock::time_point start = Clock::now();
    model.run(inputs);
    return milliseconds_since(start);
  }

  void take_turn(const NamedArrays& inputs, double duration_ms) {
    model.run(inputs);  // The other contestant has had the caches.
    const Clock::time_point start = Clock::now();
    for (bool is_first = true; is_first || milliseconds_since(start) < duration_ms; is_first = false) {
      latencies_ms.push_back(time_run(inputs));
    }
  }

  std::string name;
  Model model;
  double load_ms = 0;
  double first_run_ms = 0;
  std::vector<double> latencies_ms;
};

std::string duration_text(double ms) {
  return ms < 1 ? fmt::format("{:.1f} us", ms * 1e3) : fmt::format("{:.2f} ms", ms);
}

std::string bytes_text(double bytes) {
  return bytes < 1e6 ? fmt::format("{:.1f} kB", bytes / 1e3) : fmt::format("{:.1f} MB", bytes / 1e6);
}

std::string table_of(const std::vector<Contestant>& contestants, const NamedArrays& inputs) {
  std::string table;
  const auto row = [&](std::string_view label, const auto& cell) {
    table += fmt::format("{:<22}{}\n", label, join(contestants, "", [&](const Contestant& contestant) {
                           return fmt::format("{:>14}", cell(contestant));
                         }));
  };
  using Column = const Contestant&;
  row("", [](Column c) { return c.name; });
  row("load", [](Column c) { return duration_text(c.load_ms); });
  row("load to first result", [](Column c) { return duration_text(c.load_ms + c.first_run_ms); });
  row("kernels compiled", [](Column c) { return c.model.stats().kernels_compiled; });
  row("launches", [&](Column c) { return c.model.explain(inputs).kernels.size(); });
  row("timed runs", [](Column c) { return c.latencies_ms.size(); });
  for (const int percent : {50, 90, 99}) {
    row(fmt::format("latency p{}", percent),
        [&](Column c) { return duration_text(percentile(c.latencies_ms, percent)); });
  }
  row("working memory", [](Column c) { return bytes_text(c.model.stats().arena_bytes); });
  row("weights", [](Column c) { return bytes_text(c.model.stats().weight_bytes); });
  return table;
}

}  // namespace

void bench_command(const Job& job, double seconds) {
  std::vector<Contestant> contestants = {{job, Clock::now()}};
  const NamedArrays inputs = with_inputs(job, contestants.front().model, [&](NamedArrays chosen) {
    contestants.front().first_run_ms = contestants.front().time_run(chosen);
    return chosen;
  });
  const double peak_bytes = peak_resident_bytes();
  if (job.fuse) {
    Job without_fusion = job;
    without_fusion.fuse = false;
    Contestant& unfused = contestants.emplace_back(without_fusion, Clock::now());
    unfused.first_run_ms = unfused.time_run(inputs);
  }
  for (int turn = 0; turn < kTurns; ++turn) {
    for (Contestant& contestant : contestants) contestant.take_turn(inputs, seconds * 1e3 / kTurns);
  }

  fmt::print("{}\n{}", inputs_text(job, inputs), table_of(contestants, inputs));
  fmt::print("{:<22}{:>14}\n", "peak resident memory", bytes_text(peak_bytes));
  const auto speedup = [&](double percent) {
    return percentile(contestants.back().latencies_ms, percent) / percentile(contestants.front().latencies_ms, percent);
  };
  if (job.fuse) fmt::print("\nSpeed-up from fusion: {:.2f}x at p50, {:.2f}x at p90\n", speedup(50), speedup(90));
}

}  // namespace fusile::cli
