// Model::explain: the report of one program, or of each section's.
#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <set>

#include "execute/call_checks.h"
#include "execute/feeding.h"
#include "execute/model_impl.h"
#include "report/plan_report.h"
#include "runtime/profiler.h"
#include "support/text.h"

namespace fusile {
namespace {

// A profile repeats its runs for this long, within these counts.
constexpr double kProfileUs = 300'000;
constexpr int kFewestRuns = 3;
constexpr int kMostRuns = 101;
// The first run touches the arena, and on a GPU the second records a graph.
constexpr int kWarmUpRuns = 2;
// The factor of `Profile::well_estimated`.
constexpr double kGoodEstimate = 2;

/// Puts one report together from those of the programs of a model.
class Reporter {
 public:
  Reporter(const Backend& backend, bool with_source) : backend_(backend), with_source_(with_source) {
    whole_.device = name_of(backend.device());
  }

  void add(const Compiled& compiled, std::span<const i64> sizes, const std::vector<std::string>& scope = {}) {
    Report part =
        report_of(compiled.plan, compiled.folds, compiled.program.launches(), compiled.graph, backend_, sizes);
    const auto first = static_cast<int>(whole_.kernels.size());
    for (std::size_t i = 0; i < part.kernels.size(); ++i) {
      KernelReport& kernel = part.kernels[i];
      const Launch& launch = *launches_.emplace_back(&compiled.program.launches()[i]);
      kernel.scope.insert(kernel.scope.begin(), scope.begin(), scope.end());
      const Kernel* alternative = compiled.program.alternative_to(i, sizes);
      Kernel chosen = alternative != nullptr ? *alternative : launch.kernel;
      chosen.node_names = launch.kernel.node_names;
      kernel.code = codes_.try_emplace(to_string(chosen), static_cast<int>(codes_.size())).first->second;
      note_winograd(launch.kernel, first + static_cast<int>(i));
      if (with_source_) kernel.source = backend_.source(chosen);
      if (alternative == nullptr && i < compiled.tuning.trials.size()) {
        kernel.trials = compiled.tuning.trials[i];
        kernel.library = compiled.tuning.libraries[i];
      }
    }
    append_report(whole_, std::move(part));
  }

  void add(const sections::Station& station) {
    if (station.variant->compiled) add(*station.variant->compiled, station.sizes, station.scope);
    if (station.next == nullptr || !station.next->origin) return;
    const auto [reason, hint] = flow::explanation_of(station.variant->obstacle);
    whole_.missed.push_back(
        {.nodes = {station.next->origin->name}, .reason = std::string(reason), .hint = std::string(hint)});
  }

  void add_profile(const Profiler& profiler, double run_us) {
    if (const std::optional<double> speed = backend_.measure_speed()) scale_estimates(*speed);
    Profile& profile = whole_.profile.emplace(Profile{.run_us = run_us});
    double well_estimated_us = 0;
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      KernelReport& kernel = whole_.kernels[i];
      const std::optional<Profiler::Timing> timing = profiler.timing_of(*launches_[i]);
      kernel.launches = timing ? timing->launches : 0;
      if (!timing) continue;
      kernel.measured_us = timing->us;
      const double us = timing->us * static_cast<double>(timing->launches);
      const auto [less, more] = std::minmax(timing->us, kernel.estimated_us);
      profile.kernels_us += us;
      if (more <= kGoodEstimate * less) well_estimated_us += us;
    }
    profile.well_estimated = profile.kernels_us > 0 ? well_estimated_us / profile.kernels_us : 1;
  }

  Report finish() && {
    for (const auto& [side, kernels] : winograd_kernels_) {
      whole_.notes.push_back(fmt::format(
          "Winograd's algorithm F({0}×{0}, 3×3) runs in kernel{1} {2}; squares whose error could be seen are convolved "
          "directly",
          side, kernels.size() == 1 ? "" : "s", join(kernels)));
    }
    return std::move(whole_);
  }

 private:
  void note_winograd(const Kernel& kernel, int position) {
    for (const Nest& nest : kernel.nests) {
      for (const Term& term : nest.terms) {
        if (term.winograd_side != 0) winograd_kernels_[term.winograd_side].insert(position);
      }
    }
  }

  void scale_estimates(double speed) {
    for (KernelReport& kernel : whole_.kernels) {
      kernel.estimated_us /= speed;
      kernel.floor_us /= speed;
    }
    whole_.notes.push_back(fmt::format(
        "estimates and floors are scaled to this processor, which multiplies at {:.2f} times the assumed rate", speed));
  }

  const Backend& backend_;
  bool with_source_;
  Report whole_;
  std::vector<const Launch*> launches_;  ///< Of each kernel of the report.
  std::map<std::string, int> codes_;     ///< By the kernel's text.
  /// By the side of their squares.
  std::map<int, std::set<int>> winograd_kernels_;
};

/// Runs the model in turns with and without the profiler. Returns the median time of the runs without.
double profile_runs(const std::function<void(Profiler*)>& run, Profiler& profiler) {
  for (int i = 0; i < kWarmUpRuns; ++i) run(nullptr);
  std::vector<double> times;
  for (double spent = 0; times.size() < kFewestRuns || (spent < kProfileUs && times.size() < kMostRuns);) {
    if (times.empty() || profiler.gains_from_repeats()) {
      run(&profiler);
      profiler.end_run();
    }
    const auto start = std::chrono::steady_clock::now();
    run(nullptr);
    const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    spent += times.emplace_back(taken.count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

Report Model::explain(const NamedArrays& inputs, const ExplainOptions& options) const {
  if (auto other = model_for(*impl_, inputs)) return Model(std::move(other)).explain(inputs, options);
  Reporter reporter(impl_->backend(), options.source);
  const std::vector<Array> arrays = impl_->arrange(inputs);
  if (options.profile) refuse_misplaced(inputs, {}, impl_->device(), false);
  const Binding binding = impl_->bind(shapes_of(arrays));
  const bool has_sections = binding.variant.has_sections();
  // They keep their variants alive for the reporter.
  const auto stations = has_sections ? impl_->sectioned().tour(arrays) : std::vector<sections::Station>();
  for (const sections::Station& station : stations) reporter.add(station);
  if (!has_sections) reporter.add(impl_->compiled(binding), binding.sizes);
  if (options.profile) {
    const auto run = [&](Profiler* profiler) {
      if (has_sections) {
        impl_->sectioned().run(arrays, {}, {}, nullptr, profiler);
      } else {
        impl_->run(binding, arrays, {}, {}, {.profiler = profiler});
      }
    };
    Profiler profiler(impl_->backend());
    const double run_us = profile_runs(run, profiler);
    reporter.add_profile(profiler, run_us);
  }
  return std::move(reporter).finish();
}

}  // namespace fusile
