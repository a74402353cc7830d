#include "runtime/tuner.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "runtime/benchmark.h"
#include "runtime/disk_cache.h"
#include "runtime/kernel_cache.h"
#include "support/parallel.h"
#include "support/progress.h"
#include "support/text.h"

namespace fusile {
namespace {

// A smaller gain over the untuned kernel is noise.
constexpr double kLeastGain = 1.01;

/// The launches that have one kernel.
struct Choice {
  std::string kernel_text;
  std::vector<int> launches;
  std::vector<Candidate> candidates;
  Digest key;
  std::vector<Measurement> timings;

  [[nodiscard]] std::size_t winner() const {
    std::size_t best = 0;
    for (std::size_t n = 1; n < timings.size(); ++n) {
      if (timings[n].agrees && timings[n].us * (best == 0 ? kLeastGain : 1) < timings[best].us) best = n;
    }
    return best;
  }
};

std::string to_text(std::span<const Measurement> timings) {
  return join(timings, "\n",
              [](const Measurement& timing) { return fmt::format("{} {:d}", timing.us, timing.agrees); });
}

std::vector<Measurement> to_timings(const std::string& text) {
  std::istringstream lines(text);
  lines.imbue(std::locale::classic());
  std::vector<Measurement> timings;
  for (Measurement timing; lines >> timing.us >> timing.agrees;) timings.push_back(timing);
  return timings;
}

class Tuner {
 public:
  Tuner(LaunchList& list, std::span<const i64> sizes, const Backend& backend)
      : list_(list), sizes_(sizes), backend_(backend) {}

  Tuning run(LibraryUse libraries) && {
    find_choices(libraries);
    decide();
    const std::size_t count = list_.at_run.size();
    tuning_.trials.resize(count);
    tuning_.libraries.resize(count);
    tuning_.executables.resize(count);
    for (const Choice& choice : choices_) {
      for (const int launch : choice.launches) adopt_winner(choice, launch);
    }
    return std::move(tuning_);
  }

 private:
  [[nodiscard]] const Launch& launch_of(const Choice& choice) const { return list_.at_run[choice.launches.front()]; }

  void find_choices(LibraryUse libraries) {
    std::map<std::string, std::vector<int>> by_text;
    for (int launch = 0; launch < std::ssize(list_.at_run); ++launch) {
      by_text[to_string(list_.at_run[launch].kernel)].push_back(launch);
    }
    for (const auto& [text, launches] : by_text) choices_.push_back({.kernel_text = text, .launches = launches});
    in_parallel(choices_.size(), [&](std::size_t n) {
      choices_[n].candidates = backend_.candidates(launch_of(choices_[n]).kernel, libraries);
    });
    std::erase_if(choices_, [](const Choice& choice) { return choice.candidates.size() < 2; });
  }

  [[nodiscard]] bool has_cold_weights() const {
    std::set<int> read;
    for (const Choice& choice : choices_) {
      for (const int launch : choice.launches) {
        read.insert(list_.at_run[launch].tensors.begin(), list_.at_run[launch].tensors.end());
      }
    }
    return outgrow_cache(list_.tensors, read, sizes_, backend_.target());
  }

  /// Devices that run the same code may differ in their memory's speed.
  [[nodiscard]] Digest key_of(const Choice& choice, bool is_cold) const {
    const Target& target = backend_.target();
    return code_key(
        target.id,
        fmt::format("benchmark at {} with {} weights at {} bytes/us\n{}\n{}",
                    join(launch_of(choice).kernel.sizes, " ", [&](int id) { return std::to_string(sizes_[id]); }),
                    is_cold ? "cold" : "warm", target.memory_bytes_per_us,
                    join(choice.candidates, "\n", [](const Candidate& one) { return one.description; }),
                    choice.kernel_text));
  }

  void decide() {
    const bool is_cold = has_cold_weights();
    std::vector<Candidate*> needed;
    for (Choice& choice : choices_) {
      choice.key = key_of(choice, is_cold);
      choice.timings = to_timings(find_on_disk(choice.key).value_or(""));
      if (choice.timings.size() != choice.candidates.size()) choice.timings.clear();
      for (std::size_t n = 0; n < choice.candidates.size(); ++n) {
        if (choice.timings.empty() || n == choice.winner()) needed.push_back(&choice.candidates[n]);
      }
    }
    load(std::move(needed));
    Progress progress("tuning kernels", std::ssize(choices_));
    for (Choice& choice : choices_) {
      if (choice.timings.empty()) {
        choice.timings =
            run_benchmark({launch_of(choice), list_.tensors, sizes_, is_cold}, choice.candidates, backend_);
        store_on_disk(choice.key, to_text(choice.timings));
      }
      tuning_.records[choice.key] = to_text(choice.timings);
      progress.advance();
    }
  }

  void load(std::vector<Candidate*> candidates) {
    std::erase_if(candidates, [](const Candidate* candidate) { return candidate->executable != nullptr; });
    std::vector<const Kernel*> kernels(candidates.size());
    std::ranges::transform(candidates, kernels.begin(), [](const Candidate* candidate) { return &candidate->kernel; });
    const Executables executables = executables_for(kernels, backend_);
    for (std::size_t n = 0; n < candidates.size(); ++n) candidates[n]->executable = executables.each[n];
    tuning_.kernels_compiled = executables.compiled;
  }

  void adopt_winner(const Choice& choice, int position) {
    const std::size_t best = choice.winner();
    const Candidate& winner = choice.candidates[best];
    Launch& launch = list_.at_run[position];
    std::vector<std::string> names = std::move(launch.kernel.node_names);
    launch.kernel = winner.kernel;
    launch.kernel.node_names = std::move(names);
    for (const i64 elements : winner.scratch_elements) {
      list_.tensors.push_back({.dtype = launch.kernel.buffers[launch.tensors.size()].dtype, .elements = elements});
      launch.tensors.push_back(static_cast<int>(list_.tensors.size()) - 1);
      launch.byte_offsets.push_back(0);
    }
    tuning_.libraries[position] = winner.library;
    tuning_.executables[position] = winner.executable;
    for (std::size_t n = 0; n < choice.timings.size(); ++n) {
      const Measurement& timing = choice.timings[n];
      tuning_.trials[position].push_back({choice.candidates[n].description, timing.us, timing.agrees, n == best});
    }
  }

  LaunchList& list_;
  std::span<const i64> sizes_;
  const Backend& backend_;
  std::vector<Choice> choices_;
  Tuning tuning_;
};

}  // namespace

Tuning tune(LaunchList& list, std::span<const i64> sizes, LibraryUse libraries, const Backend& backend) {
  return Tuner(list, sizes, backend).run(libraries);
}

}  // namespace fusile
