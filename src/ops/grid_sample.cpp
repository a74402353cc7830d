#include "ops/grid_sample.h"

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/sampling.h"

namespace fusile::ops {
namespace {

/// Moves a position that lies outside to where it reads.
Value brought_inside(Value position, const Expr& size, const Sampling& sampling) {
  const Value last = from_size(*position.graph, size - 1, position.dtype());
  if (sampling.outside == Outside::Reflect) {
    const double margin = sampling.align_corners ? 0 : 0.5;
    const Value period = maximum((last + (2 * margin)) * 2, 1);
    const Value phase = binary(Op::Rem, abs(position + margin), period);
    position = minimum(phase, period - phase) - margin;
  }
  return clip(position, 0, last);
}

std::vector<Tap> taps_of(Value coordinate, const Expr& size, const Sampling& sampling) {
  const Value extent = from_size(*coordinate.graph, sampling.align_corners ? size - 1 : size, coordinate.dtype());
  Value position = ((coordinate + 1) * extent * 0.5) - (sampling.align_corners ? 0 : 0.5);
  // Before it is reflected, which may change the even neighbour of a tie.
  if (sampling.interpolation == Interpolation::Nearest) position = unary(Op::Round, position);
  if (sampling.outside == Outside::Zero) return taps_around(position, size, sampling.interpolation);
  if (sampling.interpolation != Interpolation::Cubic)
    return taps_around(brought_inside(position, size, sampling), size, sampling.interpolation);
  // A cubic filter reaches past the edge even from inside, so each tap is moved by itself.
  std::vector<Tap> taps = taps_around(position, size, sampling.interpolation);
  int offset = -1;
  for (Tap& tap : taps) {
    tap.index = cast(brought_inside(floor(position) + offset++, size, sampling), DType::Int64);
    tap.is_inside.reset();
  }
  return taps;
}

}  // namespace

Value grid_sample(Value x, Value grid, const Sampling& sampling) {
  SizeEnv& sizes = x.sizes();
  const int spatial_rank = x.rank() - 2;
  if (spatial_rank < 1 || grid.rank() != x.rank() || !sizes.is_equal(grid.size(-1), spatial_rank) ||
      !sizes.is_equal(grid.size(0), x.size(0))) {
    fail("a grid of shape {} does not fit {}", sizes.describe(grid.shape()), sizes.describe(x.shape()));
  }
  grid = cast(grid, x.dtype() == DType::Float64 ? x.dtype() : arithmetic_type(grid.dtype()));
  std::vector<std::vector<Tap>> taps;
  taps.reserve(spatial_rank);
  for (int axis = 0; axis < spatial_rank; ++axis) {
    taps.push_back(taps_of(squeeze(narrow(grid, -1, spatial_rank - 1 - axis, 1), {-1}), x.size(axis + 2), sampling));
  }
  const Value image = align_at(iota(*x.graph, {x.size(0)}), 0, spatial_rank + 1);
  return cast(move_axis(sample(x, image, taps), -1, 1), x.dtype());
}

Value affine_grid(Value matrices, const Shape& sizes, bool align_corners) {
  Graph& graph = *matrices.graph;
  const auto rank = static_cast<int>(sizes.size());
  if (matrices.rank() != 3 || !graph.sizes().is_equal(matrices.shape(), {matrices.size(0), rank, rank + 1})) {
    fail("expected matrices [N, {}, {}], got {}", rank, rank + 1, graph.sizes().describe(matrices.shape()));
  }
  Shape aligned(rank + 2, 1);
  aligned.front() = matrices.size(0);
  aligned.back() = rank;
  const auto column = [&](int number) { return reshape(narrow(widen(matrices), 2, number, 1), aligned); };
  Value grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Value size = from_size(graph, sizes[axis], grid.dtype());
    const Value twice = cast(iota(graph, {sizes[axis]}), grid.dtype()) * 2;
    const Value coordinate = (align_corners ? twice / maximum(size - 1, 1) : (twice + 1) / size) - 1;
    grid = grid + (column(rank - 1 - axis) * align_at(coordinate, axis + 1, rank + 2));
  }
  return cast(grid, matrices.dtype());
}

}  // namespace fusile::ops
