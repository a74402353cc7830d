#include "runtime/tuner.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "runtime/disk_cache.h"
#include "runtime/kernel_cache.h"
#include "runtime/race.h"
#include "support/parallel.h"
#include "support/progress.h"
#include "support/text.h"

namespace fusile {
namespace {

// A smaller gain over the untuned kernel is noise.
constexpr double kLeastGain = 1.01;

/// The launches that have one kernel.
struct Contest {
  std::string kernel_text;
  std::vector<int> launches;
  std::vector<Candidate> candidates;
  Digest key;
  std::vector<Lap> laps;

  [[nodiscard]] std::size_t winner() const {
    std::size_t best = 0;
    for (std::size_t n = 1; n < laps.size(); ++n) {
      if (laps[n].agrees && laps[n].us * (best == 0 ? kLeastGain : 1) < laps[best].us) best = n;
    }
    return best;
  }
};

std::string to_text(std::span<const Lap> laps) {
  return join(laps, "\n", [](const Lap& lap) { return fmt::format("{} {:d}", lap.us, lap.agrees); });
}

std::vector<Lap> to_laps(const std::string& text) {
  std::istringstream lines(text);
  lines.imbue(std::locale::classic());
  std::vector<Lap> laps;
  for (Lap lap; lines >> lap.us >> lap.agrees;) laps.push_back(lap);
  return laps;
}

class Tuner {
 public:
  Tuner(LaunchList& list, std::span<const i64> sizes, const Backend& backend)
      : list_(list), sizes_(sizes), backend_(backend) {}

  Tuning run(LibraryUse libraries) && {
    find_contests(libraries);
    decide();
    const std::size_t count = list_.at_run.size();
    tuning_.trials.resize(count);
    tuning_.libraries.resize(count);
    tuning_.executables.resize(count);
    for (const Contest& contest : contests_) {
      for (const int launch : contest.launches) adopt_winner(contest, launch);
    }
    return std::move(tuning_);
  }

 private:
  [[nodiscard]] const Launch& launch_of(const Contest& contest) const { return list_.at_run[contest.launches.front()]; }

  void find_contests(LibraryUse libraries) {
    std::map<std::string, std::vector<int>> by_text;
    for (int launch = 0; launch < std::ssize(list_.at_run); ++launch) {
      by_text[to_string(list_.at_run[launch].kernel)].push_back(launch);
    }
    for (const auto& [text, launches] : by_text) contests_.push_back({.kernel_text = text, .launches = launches});
    in_parallel(contests_.size(), [&](std::size_t n) {
      contests_[n].candidates = backend_.candidates(launch_of(contests_[n]).kernel, libraries);
    });
    std::erase_if(contests_, [](const Contest& contest) { return contest.candidates.size() < 2; });
  }

  [[nodiscard]] bool has_cold_weights() const {
    std::set<int> read;
    for (const Contest& contest : contests_) {
      for (const int launch : contest.launches) {
        read.insert(list_.at_run[launch].tensors.begin(), list_.at_run[launch].tensors.end());
      }
    }
    return outgrow_cache(list_.tensors, read, sizes_, backend_.target());
  }

  /// Devices that run the same code may differ in their memory's speed.
  [[nodiscard]] Digest key_of(const Contest& contest, bool is_cold) const {
    const Target& target = backend_.target();
    return code_key(
        target.id,
        fmt::format("race at {} with {} weights at {} bytes/us\n{}\n{}",
                    join(launch_of(contest).kernel.sizes, " ", [&](int id) { return std::to_string(sizes_[id]); }),
                    is_cold ? "cold" : "warm", target.memory_bytes_per_us,
                    join(contest.candidates, "\n", [](const Candidate& one) { return one.description; }),
                    contest.kernel_text));
  }

  void decide() {
    const bool is_cold = has_cold_weights();
    std::vector<Candidate*> needed;
    for (Contest& contest : contests_) {
      contest.key = key_of(contest, is_cold);
      contest.laps = to_laps(find_on_disk(contest.key).value_or(""));
      if (contest.laps.size() != contest.candidates.size()) contest.laps.clear();
      for (std::size_t n = 0; n < contest.candidates.size(); ++n) {
        if (contest.laps.empty() || n == contest.winner()) needed.push_back(&contest.candidates[n]);
      }
    }
    load(std::move(needed));
    Progress progress("tuning kernels", std::ssize(contests_));
    for (Contest& contest : contests_) {
      if (contest.laps.empty()) {
        contest.laps = run_race({launch_of(contest), list_.tensors, sizes_, is_cold}, contest.candidates, backend_);
        store_on_disk(contest.key, to_text(contest.laps));
      }
      tuning_.records[contest.key] = to_text(contest.laps);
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

  void adopt_winner(const Contest& contest, int position) {
    const std::size_t best = contest.winner();
    const Candidate& winner = contest.candidates[best];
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
    for (std::size_t n = 0; n < contest.laps.size(); ++n) {
      const Lap& lap = contest.laps[n];
      tuning_.trials[position].push_back({contest.candidates[n].description, lap.us, lap.agrees, n == best});
    }
  }

  LaunchList& list_;
  std::span<const i64> sizes_;
  const Backend& backend_;
  std::vector<Contest> contests_;
  Tuning tuning_;
};

}  // namespace

Tuning tune(LaunchList& list, std::span<const i64> sizes, LibraryUse libraries, const Backend& backend) {
  return Tuner(list, sizes, backend).run(libraries);
}

}  // namespace fusile
