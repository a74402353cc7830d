#include "ops/regions.h"

#include <limits>

#include "ops/ops.h"
#include "ops/sampling.h"

namespace fusile::ops {
namespace {

// The points that are read have the axes [boxes, bins down, bins across, points down, points across].
constexpr int kPointRank = 5;
constexpr int kFirstBinAxis = 1;
constexpr int kFirstPointAxis = 3;

void check(Value x, const Regions& regions) {
  SizeEnv& sizes = x.sizes();
  if (x.rank() != 4 || !is_float(x.dtype()))
    fail("expected floats [N, C, H, W], got {}{}", name_of(x.dtype()), sizes.describe(x.shape()));
  if (regions.images.rank() != 1 || !sizes.is_equal(regions.boxes.shape(), {regions.images.size(0), 4})) {
    fail("expected boxes [n, 4] and their images [n], got {} and {}", sizes.describe(regions.boxes.shape()),
         sizes.describe(regions.images.shape()));
  }
  for (const i64 bins : regions.bins) {
    if (bins < 1 || bins > kMaxSize) fail("a result cannot have the size {}", bins);
  }
}

/// Where the boxes start or end along the vertical axis, 0, or the horizontal one.
Value edge_of(const Regions& regions, int axis, bool is_end) {
  return align_at(widen(narrow(regions.boxes, 1, 1 - axis + (is_end ? 2 : 0), 1)), 0, kPointRank) * regions.scale;
}

Value counting(Value like, const Expr& count, int axis) {
  return align_at(cast(iota(*like.graph, {count}), like.dtype()), axis, kPointRank);
}

/// The most of each of two counts, and at least 1. The host reads both at once.
Shape most_of(const std::array<Value, 2>& counts) {
  const Value both = concat({reshape(counts[0], {1, -1}), reshape(counts[1], {1, -1})}, 0);
  return as_sizes(maximum(cast(reduce(both, Reducer::Max, {1}), DType::Int64), 1));
}

Value nothing_pooled(Value x, const Regions& regions) {
  return broadcast_to(scalar_like(x, 0), {0, x.size(1), regions.bins[0], regions.bins[1]});
}

Value reduce_points(Value pixels, Reducer reducer) {
  const Axes points{kFirstPointAxis, kFirstPointAxis + 1};
  return reduce(pixels, reducer, points);
}

Value channels_first(Value pooled, DType dtype) {
  return cast(move_axis(squeeze(pooled, {kFirstPointAxis, kFirstPointAxis + 1}), -1, 1), dtype);
}

}  // namespace

Value roi_align(Value x, const Regions& regions, i64 samples, Reducer reducer, bool half_pixel) {
  check(x, regions);
  if (samples < 0 || samples > kMaxSize) fail("a bin cannot have {} samples", samples);
  if (x.sizes().is_equal(regions.images.size(0), 0)) return nothing_pooled(x, regions);
  const double shift = half_pixel ? 0.5 : 0;
  std::array<Value, 2> starts;
  std::array<Value, 2> bin_sizes;
  std::array<Value, 2> counts;
  for (int axis = 0; axis < 2; ++axis) {
    starts.at(axis) = edge_of(regions, axis, false) - shift;
    const Value length = edge_of(regions, axis, true) - shift - starts.at(axis);
    bin_sizes.at(axis) = (half_pixel ? length : maximum(length, 1)) / static_cast<double>(regions.bins.at(axis));
    counts.at(axis) = samples > 0 ? scalar_like(length, static_cast<double>(samples)) : ceil(bin_sizes.at(axis));
  }
  const Shape most = samples > 0 ? Shape(2, samples) : most_of(counts);

  std::vector<std::vector<Tap>> taps;
  std::vector<Value> is_taken;
  for (int axis = 0; axis < 2; ++axis) {
    const Value bin = bin_sizes.at(axis);
    const Value point = counting(bin, most[axis], kFirstPointAxis + axis);
    const Value position = starts.at(axis) + (counting(bin, regions.bins.at(axis), kFirstBinAxis + axis) * bin) +
                           ((point + 0.5) * bin / counts.at(axis));
    const Value size = from_size(*x.graph, x.size(2 + axis), bin.dtype());
    // Up to a pixel outside, the edge is read.
    const Value is_near = less_equal(-1, position) & less_equal(position, size);
    taps.push_back(
        taps_around(where(is_near, clip(position, 0, size - 1), 0), x.size(2 + axis), Interpolation::Linear));
    for (Tap& tap : taps.back()) tap.is_inside = is_near;
    is_taken.push_back(less(point, counts.at(axis)));
  }
  // The standard takes the largest of the four weighted pixels, and not of the samples.
  const bool averages = reducer == Reducer::Sum;
  Value points = combine(combiner_of(reducer), weighted_pixels(x, align_at(regions.images, 0, kPointRank), taps));
  if (samples == 0) {
    points = where(expand_dims(is_taken[0] & is_taken[1], {-1}), points,
                   averages ? 0 : -std::numeric_limits<double>::infinity());
  }
  const Value count = expand_dims(maximum(counts[0], 0) * maximum(counts[1], 0), {-1});
  const Value pooled = reduce_points(points, reducer);
  return channels_first(averages ? pooled / maximum(count, 1) : where(equal(count, 0), 0, pooled), x.dtype());
}

Value roi_max_pool(Value x, const Regions& regions) {
  check(x, regions);
  if (x.sizes().is_equal(regions.images.size(0), 0)) return nothing_pooled(x, regions);
  const auto rounded = [](Value edge) { return sign(edge) * floor(abs(edge) + 0.5); };
  std::array<Value, 2> firsts;
  std::array<Value, 2> counts;
  for (int axis = 0; axis < 2; ++axis) {
    const Value start = rounded(edge_of(regions, axis, false));
    const Value bin =
        maximum(rounded(edge_of(regions, axis, true)) - start + 1, 1) / static_cast<double>(regions.bins.at(axis));
    const Value number = counting(bin, regions.bins.at(axis), kFirstBinAxis + axis);
    const Value size = from_size(*x.graph, x.size(2 + axis), bin.dtype());
    firsts.at(axis) = clip(floor(number * bin) + start, 0, size);
    counts.at(axis) = clip(ceil((number + 1) * bin) + start, 0, size) - firsts.at(axis);
  }
  const auto longest = [&](int axis) { return reduce(counts.at(axis), Reducer::Max, {kFirstBinAxis + axis}); };
  const Shape most = most_of({longest(0), longest(1)});
  std::vector<std::vector<Tap>> taps;
  for (int axis = 0; axis < 2; ++axis) {
    // A smaller bin reads its last pixel again.
    const Value step = minimum(counting(counts.at(axis), most[axis], kFirstPointAxis + axis), counts.at(axis) - 1);
    taps.push_back(taps_around(firsts.at(axis) + step, x.size(2 + axis), Interpolation::Nearest));
    taps.back().front().is_inside = greater(counts.at(axis), 0);
  }
  return channels_first(reduce_points(sample(x, align_at(regions.images, 0, kPointRank), taps), Reducer::Max),
                        x.dtype());
}

}  // namespace fusile::ops
