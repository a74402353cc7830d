#include "fusion/across_sizes.h"

#include <algorithm>
#include <cmath>

namespace fusile {
namespace {

// A batch of 16 times a length of 16 leaves most of a GPU idle, as a small call does.
constexpr i64 kShrinkage = 8;
// A small call takes about an eighth of the time, so a microsecond is so much more of it.
constexpr double kWeightOfSmall = 0.875;

}  // namespace

AcrossSizes::AcrossSizes(Scheduler& scheduler, std::span<const i64> typical_sizes) : scheduler_(scheduler) {
  for (const i64 size : typical_sizes) small_sizes_.push_back(size > kShrinkage ? size / kShrinkage : size);
}

std::variant<Estimate, Refusal> AcrossSizes::estimate(std::span<const Nest> nests, TensorTable tensors,
                                                      const Setting& setting) {
  auto answer = scheduler_.estimate(nests, tensors, setting);
  auto* typical = std::get_if<Estimate>(&answer);
  if (typical == nullptr || !setting.target.is_gpu || std::ranges::equal(small_sizes_, setting.sizes)) return answer;
  const auto at_small_sizes = scheduler_.estimate(nests, tensors, {setting.target, small_sizes_});
  // If it is refused there, those sizes take the typical ones' schedule.
  if (const auto* small = std::get_if<Estimate>(&at_small_sizes)) {
    typical->us = std::lerp(typical->us, small->us, kWeightOfSmall);
    typical->serial_us = std::lerp(typical->serial_us, small->serial_us, kWeightOfSmall);
  }
  return answer;
}

}  // namespace fusile
