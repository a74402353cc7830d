#include "report/folds.h"

#include <algorithm>
#include <tuple>

namespace fusile {
namespace {

constexpr int kLongestLayer = 256;

auto likeness(const KernelReport& kernel) {
  return std::tie(kernel.code, kernel.bytes, kernel.flops, kernel.launches, kernel.description, kernel.scope);
}

}  // namespace

std::vector<Repeat> find_repeats(const std::vector<KernelReport>& kernels) {
  const auto size = static_cast<int>(kernels.size());
  std::vector<Repeat> candidates;
  for (int period = 1; period <= std::min(kLongestLayer, size / 2); ++period) {
    for (int start = 0, end = period; end <= size; ++end) {
      if (end < size && likeness(kernels[end]) == likeness(kernels[end - period])) continue;
      if (end - start >= 2 * period) candidates.push_back({start, period, (end - start) / period});
      start = end - period + 1;
    }
  }
  std::ranges::stable_sort(candidates, {}, [](const Repeat& fold) { return (1 - fold.count) * fold.period; });

  std::vector<Repeat> folds;
  std::vector<bool> is_taken(size);
  for (const Repeat& candidate : candidates) {
    const auto end = is_taken.begin() + candidate.end();
    const auto first = std::find(is_taken.begin() + candidate.start, end, false);
    const auto count = static_cast<int>(std::find(first, end, true) - first) / candidate.period;
    if (count < 2) continue;
    folds.push_back({static_cast<int>(first - is_taken.begin()), candidate.period, count});
    std::fill_n(first, count * candidate.period, true);
  }
  std::ranges::sort(folds, {}, &Repeat::start);
  return folds;
}

}  // namespace fusile
