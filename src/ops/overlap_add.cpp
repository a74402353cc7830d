#include "ops/overlap_add.h"

#include <algorithm>

#include "ops/contractions.h"
#include "ops/elementwise.h"

namespace fusile::ops {
namespace {

// The windows that may overlap in one element. Each is a term of the kernel, and a multiple of the result in memory.
constexpr i64 kMostOverlaps = 32;
// A product with fewer columns leaves most of a vector idle.
constexpr i64 kFewestColumns = 8;
// The windows are stored, and should not be many times as large as the image.
constexpr i64 kMostStoredForElement = 16;
// The results of a convolution over those that would do without its padding.
constexpr double kMostGrowthByPadding = 2;

/// Sums axis `axis`, of elements, and `taps_axis`, of their windows, into one in the place of the first.
Value add_overlaps(Value windows, int axis, int taps_axis, const WindowAxis& steps) {
  const Expr elements = windows.size(axis);
  const i64 taps = windows.size(taps_axis).constant_part();
  const i64 pieces = ceil_divide(taps, steps.stride);
  const auto pad_axis = [&](Value x, Padding padding, int padded) {
    std::vector<Padding> all(x.rank() - padded);
    all.front() = std::move(padding);
    return pad(x, all, scalar_like(x, 0));
  };
  // As [element, piece of the window, position in the piece]. Piece j of element i is part i + j of the result.
  windows = pad_axis(move_axis(windows, taps_axis, axis + 1), {.high = (pieces * steps.stride) - taps}, axis + 1);
  Shape shape = windows.shape();
  shape[axis + 1] = steps.stride;
  shape.insert(shape.begin() + axis + 1, pieces);
  windows = reshape(windows, shape);

  const int summed = elements.is_constant() && elements.constant_part() < pieces ? axis : axis + 1;
  const i64 count = shape[summed].constant_part();
  std::vector<Value> terms;
  terms.reserve(count);
  for (i64 i = 0; i < count; ++i) {
    terms.push_back(pad_axis(squeeze(narrow(windows, summed, i, 1), {summed}), {i, count - 1 - i}, axis));
  }
  shape.erase(shape.begin() + axis + 1, shape.begin() + axis + 3);
  shape[axis] = (elements + pieces - 1) * steps.stride;
  const Padding crop{-steps.padding.low, taps - (pieces * steps.stride) - steps.padding.high};
  return pad_axis(reshape(combine(Op::Add, terms), shape), crop, axis);
}

/// As [groups, N, spatial…, window…, O / groups], in the type that is summed.
Value windows_of(Value x, Value weights, i64 groups) {
  const auto in_groups = [&](Value value, int axis) {
    Shape shape = value.shape();
    shape[axis] = floor_div(weights.size(0), groups);
    shape.insert(shape.begin() + axis, groups);
    return reshape(value, shape);
  };
  x = in_groups(x, 1);
  weights = move_axis(in_groups(weights, 0), 2, -1);
  if (weights.size(1) != 1) {
    const Multiplication multiplication = is_half(x.dtype()) ? Multiplication::Widening : Multiplication::Plain;
    return dot_general(x, weights, {{1}, {0}, {2}, {1}, multiplication});
  }
  const int rank = (2 * x.rank()) - 3;
  Shape shape = weights.shape();
  shape.insert(shape.begin() + 1, x.rank() - 3, 1);
  return align_at(widen(move_axis(squeeze(x, {2}), 1, 0)), 0, rank) * widen(reshape(weights, shape));
}

bool gains_from_overlap_add(Value x, Value weights, const std::vector<WindowAxis>& window, i64 groups) {
  i64 overlaps = 1;
  double growth = 1;
  Expr columns = weights.size(1);
  Expr stored = columns;
  for (i64 i = 0; i < std::ssize(window); ++i) {
    const i64 taps = weights.size(i + 2).as_constant().value_or(0);
    const i64 stride = window[i].stride;
    const Expr& elements = x.size(i + 2);
    if (taps == 0 || elements == 0 || window[i].dilation != 1) return false;
    stored = stored * taps;
    const i64 pieces = ceil_divide(taps, stride);
    overlaps *= std::min({pieces, elements.as_constant().value_or(pieces), kMostOverlaps + 1});
    if (taps % stride == 0) columns = columns * stride;
    const Expr parts = elements + pieces - 1 - floor_div(window[i].padding.low + window[i].padding.high, stride);
    if (parts.is_constant() && elements.is_constant()) {
      growth *= static_cast<double>(parts.constant_part()) / static_cast<double>(elements.constant_part());
    }
  }
  const bool is_strided = std::ranges::any_of(window, [](const WindowAxis& axis) { return axis.stride > 1; });
  const bool stores_little = stored.bounds().max <= kMostStoredForElement * (weights.size(0).bounds().max / groups);
  const bool is_narrow = (columns.bounds().max < kFewestColumns && stores_little) || weights.size(0) == groups;
  return overlaps <= kMostOverlaps && ((is_strided && is_narrow) || growth >= kMostGrowthByPadding);
}

}  // namespace

std::optional<Value> convolve_by_overlap_add(Value x, Value weights, const std::vector<WindowAxis>& window,
                                             i64 groups) {
  if (!gains_from_overlap_add(x, weights, window, groups)) return std::nullopt;
  const int axes = static_cast<int>(window.size());
  Value y = windows_of(x, weights, groups);
  for (int i = 0; i < axes; ++i) y = add_overlaps(y, i + 2, axes + 2, window[i]);
  y = move_axis(move_axis(y, 0, 1), -1, 2);
  Shape shape = y.shape();
  shape.erase(shape.begin() + 1);
  shape[1] = shape[1] * groups;
  return reshape(cast(y, x.dtype()), shape);
}

}  // namespace fusile::ops
