#include "ops/grid_sample.h"

#include <utility>

#include "ops/elementwise.h"
#include "ops/indexing.h"

namespace fusile::ops {
namespace {

/// An element that takes part in the result, on the axes considered so far.
struct Tap {
  std::vector<Value> coordinates;
  Value weight;
  Value inside;
};

/// In elements, from the centre of the first.
Value position_of(Value coordinate, const Expr& size, const Sampling& sampling) {
  const Value last = from_size(*coordinate.graph, size - 1, coordinate.dtype());
  const Value extent = sampling.align_corners ? last : last + 1;
  const double origin = sampling.align_corners ? 0 : -0.5;
  Value distance = (coordinate + 1) * extent * 0.5;
  if (sampling.outside == Outside::Reflect) {
    const Value period = maximum(extent * 2, 1);
    const Value phase = binary(Op::Rem, abs(distance), period);
    distance = minimum(phase, period - phase);
  }
  return sampling.outside == Outside::Zero ? distance + origin : clip(distance + origin, 0, last);
}

std::vector<Tap> extend(const std::vector<Tap>& taps, Value position, const Expr& size, bool linear) {
  const Value first = unary(linear ? Op::Floor : Op::Round, position);
  const Value fraction = position - first;
  std::vector<Tap> extended;
  for (int offset = 0; offset < (linear ? 2 : 1); ++offset) {
    const Value wanted = cast(first + offset, DType::Int64);
    const Value index = clip(wanted, 0, from_size(*position.graph, size - 1));
    for (Tap tap : taps) {
      tap.coordinates.push_back(index);
      if (linear) tap.weight = tap.weight * (offset == 0 ? 1 - fraction : fraction);
      tap.inside = tap.inside & equal(index, wanted);
      extended.push_back(std::move(tap));
    }
  }
  return extended;
}

}  // namespace

Value grid_sample(Value x, Value grid, const Sampling& sampling) {
  SizeEnv& sizes = x.sizes();
  const int spatial_rank = x.rank() - 2;
  if (spatial_rank < 1 || grid.rank() != x.rank() || !sizes.is_equal(grid.size(-1), spatial_rank) ||
      !sizes.is_equal(grid.size(0), x.size(0))) {
    fail("a grid of shape {} does not fit {}", sizes.describe(grid.shape()), sizes.describe(x.shape()));
  }
  const Value channels_last = move_axis(sampling.linear ? widen(x) : x, 1, -1);
  grid = widen(grid);
  std::vector<Tap> taps{{.weight = scalar_like(grid, 1), .inside = from_size(*x.graph, 1, DType::Bool)}};
  for (int axis = 0; axis < spatial_rank; ++axis) {
    const Expr size = x.size(axis + 2);
    const Value position = position_of(narrow(grid, -1, spatial_rank - 1 - axis, 1), size, sampling);
    taps = extend(taps, position, size, sampling.linear);
  }
  if (sampling.linear && !is_float(x.dtype())) fail("interpolating {} is not supported", name_of(x.dtype()));
  std::optional<Value> total;
  for (const Tap& tap : taps) {
    Value term = where(tap.inside, gather_nd(channels_last, concat(tap.coordinates, -1), 1), 0);
    if (sampling.linear) term = term * cast(tap.weight, term.dtype());
    total = total ? *total + term : term;
  }
  return cast(move_axis(*total, -1, 1), x.dtype());
}

}  // namespace fusile::ops
