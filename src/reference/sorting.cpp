#include "reference/sorting.h"

#include <bit>

#include "reference/arithmetic.h"
#include "reference/views.h"

namespace fusile::reference {

Tensor sort(const Tensor& keys) {
  Tensor order = iota(keys.shape, static_cast<int>(keys.shape.size()) - 1);
  const std::vector<i64>& values = keys.as<i64>();
  const i64 length = keys.shape.back();
  for (i64 start = 0; start < std::ssize(values); start += length) {
    std::ranges::stable_sort(std::span(order.as<i64>()).subspan(start, length), {},
                             [&](i64 position) { return values[start + position]; });
  }
  return order;
}

Tensor search(const Tensor& sorted, const Tensor& wanted) {
  Tensor result(DType::Int64, wanted.shape);
  std::vector<i64>& counts = result.as<i64>();
  const i64 length = sorted.shape.back();
  for (i64 i = 0; i < std::ssize(counts); ++i) {
    const auto row = std::span(sorted.as<i64>()).subspan(i / wanted.shape.back() * length, length);
    // Not `lower_bound`, which requires the order that only the caller can promise.
    for (auto step = static_cast<i64>(std::bit_floor(row.size())); step > 0; step /= 2) {
      if (counts[i] + step <= length && row[counts[i] + step - 1] < wanted.as<i64>()[i]) counts[i] += step;
    }
  }
  return result;
}

Tensor segment(const Node& node, const Tensor& source, const Tensor& offsets, const Extents& shape) {
  const Reducer reducer = node.get<Reduction>().reducer;
  const int axis = node.get<Reduction>().axes.front();
  const std::vector<i64>& bounds = offsets.as<i64>();
  if (shape[axis] > 0 &&
      (!std::ranges::is_sorted(bounds) || bounds.front() < 0 || bounds.back() > source.shape[axis])) {
    fail("\"{}\": the offsets of the rows must ascend, from 0 to at most the number of entries", display_name(node));
  }
  Tensor result(source.dtype, shape);
  const i64 inner = count_of(std::span(shape).subspan(axis + 1));
  std::visit(
      [&]<typename T>(std::vector<T>& totals) {
        for (i64 i = 0; i < std::ssize(totals); ++i) {
          const i64 row = i / inner % shape[axis];
          const i64 first = (i / inner / shape[axis] * source.shape[axis] * inner) + (i % inner);
          totals[i] = std::get<T>(identity_of(reducer, source.dtype));
          for (i64 entry = bounds[row]; entry < bounds[row + 1]; ++entry) {
            totals[i] = apply(combiner_of(reducer), source.dtype, totals[i], source.as<T>()[first + (entry * inner)]);
          }
        }
      },
      result.elements);
  return result;
}

}  // namespace fusile::reference
