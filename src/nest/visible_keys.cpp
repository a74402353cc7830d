#include "nest/visible_keys.h"

#include <algorithm>

#include "nest/softmax.h"
#include "support/hash.h"

namespace fusile {
namespace {

constexpr int kSamples = 64;
// A tile that the mask cuts through is computed whole.
constexpr double kKeysInTile = 128;

}  // namespace

double visible_share(const Nest& nest, IndexSet keys, std::span<const KeyMask> masks, const Setting& setting) {
  if (masks.empty()) return 1;
  // The points are spread over the nest, and are the same each time.
  std::vector<i64> point(nest.variables.size());
  const auto matters = [&](const KeyMask& found) {
    const Term& condition = nest.terms[found.mask.term];
    if (condition.kind != TermKind::Condition || condition.free != condition.index.indices()) return true;
    return (evaluate(condition.index, setting.sizes, point) >= 0) == (found.mask.matters == Mask::Matters::WhereTrue);
  };
  double visible = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    for (const int axis : ids_in(nest.outer() | keys)) {
      const auto extent = static_cast<std::uint64_t>(setting.count(nest.variables[axis].extent));
      point[axis] = static_cast<i64>(mix(mix(1, sample), axis) % extent);
    }
    visible += std::ranges::all_of(masks, matters) ? 1 : 0;
  }
  return std::min(1.0, (visible / kSamples) + (kKeysInTile / setting.count(nest.extent(keys))));
}

double visible_share(const Nest& nest, const Setting& setting) {
  const std::optional<AttentionTerms> found = find_attention(nest);
  if (!found) return 1;
  return visible_share(found->streamed, found->fold.axes, find_key_masks(found->streamed, found->fold), setting);
}

}  // namespace fusile
