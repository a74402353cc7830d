#include "nest/transforms.h"

#include <algorithm>
#include <cmath>

namespace fusile {
namespace {

// The butterflies of each transform are unrolled, so compile time grows with their number.
constexpr int kMostTransforms = 8;
// For each point and each halving of the length, with the roots, the loads and the stores.
constexpr double kInstructionsPerLevel = 4;

}  // namespace

i64 length_of(const Nest& nest, const Term& transform) { return nest.extent(transform.bound).as_constant().value(); }

std::vector<int> axes_in_row_order(const Term& transform) {
  std::vector<int> axes = ids_in(transform.bound);
  std::ranges::sort(axes, std::greater{},
                    [&](int axis) { return stride_along(transform.index, axis).value().constant_part(); });
  return axes;
}

std::optional<Refusal> assign_transform_roles(Nest& nest, const Target& target) {
  if (nest.count(TermKind::Contract) > 0) return Refusal::TransformWithProduct;
  nest.batch = nest.rows = 0;
  IndexSet looped = 0;
  i64 largest = 0;
  for (const Term& term : nest.terms) {
    looped |= term.bound;
    if (term.kind != TermKind::Transform) continue;
    nest.rows |= term.free;
    largest = std::max(largest, bytes_on_chip(term.dtype, length_of(nest, term)));
  }
  if ((nest.rows & looped) != 0 || !contains(nest.stores.front().axes, nest.rows)) {
    return Refusal::TransformsAcrossRows;
  }
  const int count = nest.count(TermKind::Transform);
  if (count > kMostTransforms || count * largest > target.local_bytes) return Refusal::TransformsOutgrowChip;
  return std::nullopt;
}

LoopWork butterfly_work(const Nest& nest, const Stage& stage, const Setting& setting) {
  const double length = setting.count(nest.extent(stage.axes));
  const double points = setting.count(nest.extent(nest.rows)) * length * static_cast<double>(stage.results.size());
  return {.instructions = points * std::log2(length) * kInstructionsPerLevel / setting.target.lanes};
}

}  // namespace fusile
