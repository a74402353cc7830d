#include "backend/webgpu/grid.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace fusile::webgpu {
namespace {

constexpr auto kGrids = std::to_array<Grid>({
    {16, 16, 8, 2},
    {16, 16, 8, 1},
    {16, 16, 4, 2},
    {16, 16, 4, 1},
    {16, 16, 2, 1},
    {16, 16, 1, 1},
    {32, 8, 4, 1},
    {64, 4, 4, 1},
    {4, 64, 4, 1},
    {8, 16, 4, 1},
    {16, 8, 4, 1},
    {8, 8, 4, 1},
    {4, 8, 4, 1},
    {8, 4, 4, 1},
    {4, 4, 4, 1},
    {2, 8, 4, 1},
});

// The elements of both operands that wait in registers while the step before them is multiplied.
constexpr int kMostStaged = 6 * kQuad * kThreads;
// Of the sums that a thread holds, in vectors.
constexpr int kMostSums = 16;

// In cycles of a multiprocessor, which issues an instruction for 128 threads in each. On an H200, the
// grid that they rank first is mostly within 10% of the best.
constexpr double kCyclesOfInstruction = kThreads / 128.0;
constexpr double kInstructionsOfRead = 5;
constexpr double kInstructionsToStage = 16;
constexpr double kInstructionsToFinish = 40;
constexpr double kCyclesOfFetch = 900;

}  // namespace

int depth_of_step(const Grid& grid, int height, double depth, i64 room) {
  const auto fits = [&](int step) {
    return (height > 0 ? vectors_of_tile(height, step) : 0) + vectors_of_tile(grid.width(), step) <= room;
  };
  const auto padded = [&](int step) { return std::ceil(depth / step) * step; };
  int step = kQuad * grid.slices();
  if (!fits(step)) return 0;
  while (fits(2 * step) && (height + grid.width()) * 2 * step <= kMostStaged &&
         padded(2 * step) <= 1.2 * padded(kQuad * grid.slices())) {
    step *= 2;
  }
  return step;
}

std::span<const Grid> grids() { return kGrids; }

std::optional<double> estimate_cycles(const Grid& grid, const ProductShape& shape, const Target& target) {
  const int sums = grid.lines * grid.quads;
  const bool can_join_slices = grid.slices() == 1 || i64{sums} * kThreads <= shape.room;
  if (!can_join_slices || sums * std::ssize(shape.depths) > kMostSums ||
      depth_of_step(grid, grid.height(), 1, shape.room) == 0) {
    return std::nullopt;
  }
  const double tiles = shape.batch * std::ceil(shape.lines / grid.height()) * std::ceil(shape.width / grid.width());
  const double each = std::ceil(tiles / target.workers);
  const double together = sums * std::ssize(shape.depths) > kMostSums / 2 ? 1 : 2;
  double cycles = each * kCyclesOfInstruction * kInstructionsToFinish * (sums + (grid.slices() > 1 ? 1 : 0));
  for (const double depth : shape.depths) {
    const int step = depth_of_step(grid, grid.height(), depth, shape.room);
    const double reads = (grid.lines / double{kQuad}) + grid.quads;
    const double staged = std::ceil(static_cast<double>(grid.height() + grid.width()) * step / (kQuad * kThreads));
    const double busy =
        kCyclesOfInstruction *
        ((static_cast<double>(step) / grid.slices() * ((kQuad * sums) + (kInstructionsOfRead * reads))) +
         (kInstructionsToStage * staged));
    cycles += (std::ceil(depth / step) * std::max(each * busy, std::ceil(each / together) * kCyclesOfFetch)) +
              (std::ceil(each / together) * kCyclesOfFetch);
  }
  return cycles;
}

}  // namespace fusile::webgpu
