#include "ops/suppression.h"

#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace fusile::ops {

Value corners_of(Value boxes, bool are_centred) {
  const std::vector<Value> pairs = split(move_axis(widen(boxes), -1, 0), 0, {2, 2});
  if (are_centred) return concat({pairs[0] - (pairs[1] / 2), pairs[0] + (pairs[1] / 2)}, 0);
  return concat({minimum(pairs[0], pairs[1]), maximum(pairs[0], pairs[1])}, 0);
}

Value overlaps(Value first, Value second, Value threshold) {
  const auto coordinates = [](Value corners, i64 new_axis) {
    std::vector<Value> each = split(corners, 0, {1, 1, 1, 1});
    for (Value& coordinate : each) coordinate = expand_dims(squeeze(coordinate, {0}), {new_axis});
    return each;
  };
  const std::vector<Value> a = coordinates(first, 2);
  const std::vector<Value> b = coordinates(second, 1);
  const auto area = [](const std::vector<Value>& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  // Selections, which are quicker than a minimum that must pass NaN on. A box with a NaN overlaps nothing, by its area.
  const auto shared = [&](int axis) {
    const Value low = where(less(a[axis], b[axis]), b[axis], a[axis]);
    const Value high = where(less(a[axis + 2], b[axis + 2]), a[axis + 2], b[axis + 2]);
    return where(less(low, high), high - low, 0);
  };
  const Value intersection = shared(0) * shared(1);
  return greater(intersection, 0) & greater(intersection / (area(a) + area(b) - intersection), threshold);
}

Value survivors(Value candidates, Value kept, Value overlapping) {
  const Value hits = sum(cast(expand_dims(kept, {2}) & overlapping, DType::Int32), {1});
  return candidates & equal(squeeze(hits, {1}), 0);
}

}  // namespace fusile::ops
