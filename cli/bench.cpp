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

// A CPU's speed drifts, so the programs take turns, and are compared turn by turn.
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
  /// Loads the model and runs it once. Fills `inputs` if it is empty.
  static Contestant start(const Job& job, NamedArrays& inputs) {
    Clock::time_point start = Clock::now();
    const Model model = load_model(job);
    const double load_ms = milliseconds_since(start);
    if (inputs.empty()) inputs = load_inputs(job, model);
    start = Clock::now();
    model.run(inputs);
    return {.name = job.fuse ? "fused" : "unfused",
            .model = model,
            .load_ms = load_ms,
            .first_run_ms = milliseconds_since(start)};
  }

  /// Returns the turn's median.
  double take_turn(const NamedArrays& inputs, double duration_ms) {
    model.run(inputs);  // The other contestant has had the caches.
    std::vector<double> turn;
    const Clock::time_point turn_start = Clock::now();
    while (turn.empty() || milliseconds_since(turn_start) < duration_ms) {
      const Clock::time_point start = Clock::now();
      model.run(inputs);
      turn.push_back(milliseconds_since(start));
    }
    latencies_ms.insert(latencies_ms.end(), turn.begin(), turn.end());
    return percentile(turn, 50);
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

void print_table(const std::vector<Contestant>& contestants, const NamedArrays& inputs) {
  const auto row = [&](std::string_view label, const auto& cell) {
    fmt::print("{:<22}", label);
    for (const Contestant& contestant : contestants) fmt::print("{:>14}", cell(contestant));
    fmt::print("\n");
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
}

}  // namespace

void bench_command(const Job& job, double seconds) {
  NamedArrays inputs;
  std::vector<Contestant> contestants = {Contestant::start(job, inputs)};
  const double peak_bytes = peak_resident_bytes();
  if (job.fuse) {
    Job unfused = job;
    unfused.fuse = false;
    contestants.push_back(Contestant::start(unfused, inputs));
  }

  const double turn_ms = seconds * 1e3 / kTurns;
  std::vector<double> speedups;
  for (int turn = 0; turn < kTurns; ++turn) {
    const double first = contestants.front().take_turn(inputs, turn_ms);
    if (job.fuse) speedups.push_back(contestants.back().take_turn(inputs, turn_ms) / first);
  }

  print_table(contestants, inputs);
  fmt::print("{:<22}{:>14}\n", "peak resident memory", bytes_text(peak_bytes));
  if (job.fuse) {
    fmt::print("\nSpeed-up from fusion: {:.2f}x (from {:.2f}x to {:.2f}x in {} turns)\n", percentile(speedups, 50),
               std::ranges::min(speedups), std::ranges::max(speedups), kTurns);
  }
}

}  // namespace fusile::cli
