#include "runtime/alternatives.h"

#include <algorithm>

#include "runtime/kernel_cache.h"
#include "support/headroom.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace fusile {
namespace {

// With many open sizes, almost every call may have buckets of its own.
constexpr std::size_t kMostKnownBuckets = 4096;

}  // namespace

std::unique_ptr<Alternatives> Alternatives::fit(LaunchList& list, std::span<const i64> sizes, std::set<int> bucketed,
                                                std::shared_ptr<const Backend> backend) {
  // A CPU's kernels block their loops when they are launched.
  if (!backend->target().is_gpu) return nullptr;
  for (const LaunchLoop& loop : list.loops) bucketed.erase(loop.counter);

  auto made = std::make_unique<Alternatives>(std::move(backend));
  std::map<std::string, std::optional<std::size_t>> by_text;
  for (std::size_t launch = 0; launch < list.at_run.size(); ++launch) {
    const Kernel& kernel = list.at_run[launch].kernel;
    if (kernel.sizes.empty()) continue;
    const auto [entry, is_new] = by_text.try_emplace(to_string(kernel));
    if (is_new) {
      KernelBuckets buckets(kernel, bucketed);
      const std::vector<int> ids = buckets.sizes();
      if (ids.empty()) continue;
      made->bucketed_.insert(ids.begin(), ids.end());
      entry->second = made->families_.size();
      made->families_.push_back({std::move(buckets)});
    }
    if (const std::optional<std::size_t> family = entry->second) made->family_of_[launch] = *family;
  }
  if (made->families_.empty()) return nullptr;

  const std::vector<Alternative*> first = made->schedule(made->requests_for(sizes));
  for (const auto& [launch, family] : made->family_of_) {
    made->families_[family].first = first[family];
    Kernel& kernel = list.at_run[launch].kernel;
    std::vector<std::string> names = std::move(kernel.node_names);
    kernel = first[family]->kernel;
    kernel.node_names = std::move(names);
  }
  return made;
}

void Alternatives::for_each_choosing_step(Blocks& blocks, const StepVisitor& visit) const {
  for (std::size_t launch = 0; LaunchBlock & block : blocks) {
    for (Step& step : block) {
      if (const auto family = family_of_.find(launch); family != family_of_.end()) visit(launch, family->second, step);
      ++launch;
    }
  }
}

void Alternatives::start(std::span<const Launch> launches, Blocks blocks) {
  first_blocks_ = std::move(blocks);
  for_each_choosing_step(first_blocks_, [&](std::size_t launch, std::size_t family, const Step& step) {
    *families_[family].first = {launches[launch].kernel, step.executable};
  });
}

std::vector<Alternatives::Request> Alternatives::requests_for(std::span<const i64> sizes) const {
  std::vector<Request> requests;
  requests.reserve(families_.size());
  for (const Family& family : families_) requests.emplace_back(requests.size(), family.buckets.choose(sizes));
  return requests;
}

std::vector<Alternatives::Alternative*> Alternatives::schedule(std::span<const Request> requests) {
  std::vector<Request> unknown;
  std::ranges::copy_if(requests, std::back_inserter(unknown), [&](const Request& request) {
    return !families_[request.first].by_choice.contains(request.second);
  });
  // What each is fitted to in the end, and its code's key.
  std::vector<std::pair<KernelBuckets::Choice, Digest>> answers(unknown.size());
  Progress progress("scheduling kernels", std::ssize(unknown));
  in_parallel(unknown.size(), [&](std::size_t n) {
    const auto& [family, choice] = unknown[n];
    const KernelBuckets& buckets = families_[family].buckets;
    try {
      answers[n] = {choice, code_key(buckets.fit(choice), *backend_)};
    } catch (const NoSchedule&) {
      // The planner has asked only about the typical sizes. Their schedule is right for all.
      answers[n] = {{}, code_key(buckets.fit({}), *backend_)};
    }
    progress.advance();
  });
  for (std::size_t n = 0; n < unknown.size(); ++n) {
    Family& family = families_[unknown[n].first];
    const auto& [choice, key] = answers[n];
    if (!family.by_code.contains(key)) family.by_code[key] = {family.buckets.fit(choice)};
    family.by_choice[unknown[n].second] = &family.by_code.at(key);
  }

  std::vector<Alternative*> alternatives;
  alternatives.reserve(requests.size());
  for (const auto& [family, choice] : requests) alternatives.push_back(families_[family].by_choice.at(choice));
  return alternatives;
}

void Alternatives::compile(std::span<Alternative* const> alternatives) {
  std::set<Alternative*> missing;
  std::ranges::copy_if(alternatives, std::inserter(missing, missing.end()),
                       [](const Alternative* alternative) { return !alternative->executable; });
  std::vector<const Kernel*> kernels(missing.size());
  std::ranges::transform(missing, kernels.begin(), [](const Alternative* alternative) { return &alternative->kernel; });
  const Executables executables = executables_for(kernels, *backend_);
  kernels_compiled_ += executables.compiled;
  for (std::size_t n = 0; Alternative * alternative : missing) alternative->executable = executables.each[n++];
}

const Alternatives::Blocks* Alternatives::find_blocks(const std::vector<Bucket>& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(key);
  return found != known_.end() ? found->second : nullptr;
}

const Alternatives::Blocks& Alternatives::blocks_for(std::span<const i64> sizes) {
  std::vector<Bucket> key;
  key.reserve(bucketed_.size());
  for (const int id : bucketed_) key.push_back(finest_bucket_of(sizes[id]));
  if (const Blocks* blocks = find_blocks(key)) return *blocks;

  const std::scoped_lock turn(compiling_);
  std::vector<Alternative*> chosen;
  run_compiler([&] {
    const Progress progress;
    chosen = schedule(requests_for(sizes));
    compile(chosen);
  });
  if (!blocks_.contains(chosen)) {
    Blocks made = first_blocks_;
    for_each_choosing_step(
        made, [&](std::size_t, std::size_t family, Step& step) { step.executable = chosen[family]->executable; });
    blocks_[chosen] = std::move(made);
  }
  const Blocks& blocks = blocks_.at(chosen);
  const std::scoped_lock lock(mutex_);
  if (known_.size() >= kMostKnownBuckets) known_.clear();
  known_[key] = &blocks;
  return blocks;
}

const Kernel* Alternatives::kernel_for(std::size_t launch, std::span<const i64> sizes) {
  const auto position = family_of_.find(launch);
  if (position == family_of_.end()) return nullptr;
  blocks_for(sizes);
  const std::scoped_lock turn(compiling_);
  const Family& family = families_[position->second];
  const Alternative* chosen = family.by_choice.at(family.buckets.choose(sizes));
  return chosen != family.first ? &chosen->kernel : nullptr;
}

void Alternatives::prepare(std::span<const Interval> ranges) {
  const std::scoped_lock turn(compiling_);
  run_compiler([&] {
    std::vector<Request> requests;
    for (std::size_t family = 0; family < families_.size(); ++family) {
      for (const auto& choice : families_[family].buckets.choices_within(ranges)) requests.emplace_back(family, choice);
    }
    compile(schedule(requests));
  });
}

std::vector<const Kernel*> Alternatives::kernels() {
  const std::scoped_lock turn(compiling_);
  std::vector<const Kernel*> kernels;
  for (const Family& family : families_) {
    for (const auto& [key, alternative] : family.by_code) {
      if (alternative.executable) kernels.push_back(&alternative.kernel);
    }
  }
  return kernels;
}

}  // namespace fusile
