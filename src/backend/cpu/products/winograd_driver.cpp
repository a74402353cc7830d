// The loops of a convolution by Winograd's algorithm. Its rows are squares of output pixels.
//
//   measure and transform the block's patches   they stay in L2
//   for each register tile's width of columns
//     for each element of a patch               a product over the channels; the next weights are fetched meanwhile
//     for each square                           transform it back, and run the epilogue on each of its lines
//
// A square whose error could be seen is computed directly, in place of the transform back.
#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/driver.h"
#include "backend/cpu/host.h"

namespace fusile::cpu {
namespace {

constexpr int kTaps = kWinogradWindow * kWinogradWindow;
constexpr int kLargestPatch = 36;
constexpr int kLargestSquare = 16;
constexpr i64 kElementBytes = sizeof(float);
// A patch usually has 4 times the energy of each window. At this ratio, the error is about 6 times the usual one.
constexpr float kMostEnergyOverWindow = 128;
// Under this, squares underflow and measure nothing.
constexpr float kLeastEnergy = 1e-30F;

/// The channels of each pixel, line by line.
using Patch = std::array<const void*, kLargestPatch>;

PixelMeasure operator+(PixelMeasure a, PixelMeasure b) { return {a.energy + b.energy, a.bits | b.bits}; }

/// Of a square, without what lies beyond the image.
struct Square {
  i64 first_row = 0;
  i64 lines = 0;
  i64 pixels = 0;
};

class WinogradTask {
 public:
  explicit WinogradTask(const Task& task)
      : task_(task),
        product_(task.compiled.schedule.products.front()),
        algorithm_(product_.winograd),
        blocking_(task.blocking),
        image_(blocking_.image),
        block_(task.number / blocking_.chunks),
        squares_(blocking_.rows, blocking_.row_blocks, block_),
        panels_(share_of_panels(blocking_.panels, blocking_.chunks, task.number % blocking_.chunks)),
        grains_(task.workspace.grains),
        width_(host().panel_width(product_.dtype)),
        tiles_(ceil_divide(squares_.size(), host().tile_rows)),
        short_tile_(squares_.size() / tiles_),
        tall_tiles_(squares_.size() % tiles_),
        prefetch_step_(ceil_divide(host().panel_bytes(), tiles_)) {}

  void run() const {
    if (std::exchange(task_.workspace.prepared_rows, block_) != block_) {
      grains_.resize(squares_.size());
      for (i64 square = 0; square < squares_.size(); ++square) prepare(square);
    }
    const i64 finest = std::ranges::min(grains_);
    for (i64 panel = panels_.begin; panel < panels_.end; panel += host().tile_panels) {
      const i64 count = std::min<i64>(host().tile_panels, panels_.end - panel);
      const i64 direct_from = kCoarsestGrain / grain_of_weights(panel, count);
      if (finest < direct_from) {
        for (int element = 0; element < algorithm_.patch_size(); ++element) multiply(element, panel, count);
      }
      for (i64 position = 0; position < squares_.size(); ++position) {
        const Square square = square_at(position);
        if (grains_[position] < direct_from) {
          transform_back(position, count);
        } else {
          convolve_directly(square, panel, count);
        }
        finish(square, panel, count);
      }
    }
  }

 private:
  [[nodiscard]] std::byte* start_of(TileId tile) const {
    return task_.workspace.scratch + blocking_.tiles[tile].offset;
  }
  [[nodiscard]] i64 row_bytes(TileId tile) const { return blocking_.tiles[tile].stride * kElementBytes; }
  [[nodiscard]] const void** patch_rows() const { return reinterpret_cast<const void**>(start_of(product_.runs)); }

  void call(RoutineId routine, i64 row, i64 rows, i64 column_begin = 0, i64 column_end = 0) const {
    task_.compiled.routines[routine](&task_.frame, 0, row, row + rows, column_begin, column_end);
  }

  [[nodiscard]] Square square_at(i64 position) const {
    const i64 number = squares_.begin + position;
    const i64 across = ceil_divide(image_.width, algorithm_.side);
    const i64 down = ceil_divide(image_.height, algorithm_.side);
    const i64 x = number % across * algorithm_.side;
    const i64 y = number / across % down * algorithm_.side;
    return {.first_row = (((number / across / down * image_.height) + y) * image_.width) + x,
            .lines = std::min<i64>(algorithm_.side, image_.height - y),
            .pixels = std::min<i64>(algorithm_.side, image_.width - x)};
  }

  /// The windows of the square's four corners cover its patch, as far as any output needs it.
  [[nodiscard]] Patch patch_of(const Square& square) const {
    const i64 taps_per_run = kTaps / blocking_.products.front().taps;
    Patch patch{};
    patch.fill(task_.frame.zeros);
    std::array<const std::byte*, kTaps> runs{};
    task_.workspace.tiles[product_.runs] = {.origin = reinterpret_cast<std::uintptr_t>(runs.data())};
    for (const i64 y : {i64{0}, square.lines - 1}) {
      for (const i64 x : {i64{0}, square.pixels - 1}) {
        call(product_.locate, square.first_row + (y * image_.width) + x, 1);
        const std::byte* const* run = runs.data();
        for (int tap = 0, within = 0; tap < kTaps; ++tap) {
          const i64 element = ((y + (tap / kWinogradWindow)) * algorithm_.patch_side()) + x + (tap % kWinogradWindow);
          patch[element] = *run + (within * image_.channels * kElementBytes);
          if (++within < taps_per_run) continue;
          within = 0;
          ++run;
        }
      }
    }
    return patch;
  }

  /// The coarsest of any window, or `kCoarsestGrain` if one is faint beside the patch, or the patch is not finite.
  [[nodiscard]] i64 grain_of(const Patch& patch, const Square& square) const {
    std::array<PixelMeasure, kLargestPatch> pixels;
    task_.compiled.patch_routines.measure(patch.data(), pixels.data(), sizeof(PixelMeasure), image_.channels);
    const int side = algorithm_.patch_side();
    float whole = 0;
    for (int line = 0; line < side * side; line += side) {
      float sum = 0;
      for (int x = 0; x < side; ++x) sum += pixels[line + x].energy;
      whole += sum;
      for (int at = line; at < line + square.pixels; ++at) pixels[at] = pixels[at] + pixels[at + 1] + pixels[at + 2];
    }
    const float faint = (whole / kMostEnergyOverWindow) + kLeastEnergy;
    i64 coarsest = 1;
    for (int line = 0; line < square.lines * side; line += side) {
      for (int at = line; at < line + square.pixels; ++at) {
        const PixelMeasure window = pixels[at] + pixels[at + side] + pixels[at + (2 * side)];
        const i64 bits = window.bits | kCoarsestGrain;
        coarsest = std::max(coarsest, window.energy > faint ? bits & -bits : kCoarsestGrain);
      }
    }
    return coarsest;
  }

  [[nodiscard]] i64 grain_of_weights(i64 first, i64 panels) const {
    float coarsest = 1;
    for (i64 panel = first; panel < first + panels; ++panel) {
      const auto* grains = reinterpret_cast<const float*>(weights_of(panel, algorithm_.grain_plane()));
      coarsest = std::max(coarsest, *std::max_element(grains, grains + width_));
    }
    return static_cast<i64>(coarsest);
  }

  void prepare(i64 position) const {
    const Square square = square_at(position);
    const Patch patch = patch_of(square);
    grains_[position] = grain_of(patch, square);
    std::byte* first = start_of(product_.patches) + (position * image_.channels * kElementBytes);
    task_.compiled.patch_routines.input(patch.data(), first, row_bytes(product_.patches), image_.channels);
    patch_rows()[position] = first;
  }

  [[nodiscard]] std::uintptr_t weights_of(i64 panel, i64 plane) const {
    const i64 row = ((panel * algorithm_.planes()) + plane) * image_.channels;
    return reinterpret_cast<std::uintptr_t>(task_.frame.buffers[product_.packed_buffer]) + (row * host().panel_bytes());
  }

  [[nodiscard]] i64 panel_stride() const { return algorithm_.planes() * image_.channels * host().panel_bytes(); }

  /// Runs the register tile, and moves the job on to the next rows.
  void multiply_rows(TileJob& job, i64 rows) const {
    task_.compiled.microkernels.front().general[rows - 1](&job);
    job.runs += rows * job.runs_per_row;
    job.result = static_cast<std::byte*>(job.result) + (rows * job.result_stride);
    job.prefetch += job.prefetch_step * job.depth;
  }

  void multiply(int element, i64 panel, i64 panels) const {
    const std::uintptr_t next = element + 1 < algorithm_.patch_size()
                                    ? weights_of(panel, element + 1)
                                    : weights_of(panel + panels < blocking_.panels ? panel + panels : 0, 0);
    TileJob job{.runs = patch_rows(),
                .runs_per_row = 1,
                .taps = 1,
                .depth = image_.channels,
                .run_offset = element * row_bytes(product_.patches),
                .run_step = kElementBytes,
                .panel = weights_of(panel, element),
                .panel_stride = panel_stride(),
                .panels = panels,
                .result = start_of(product_.sums) + (element * row_bytes(product_.result)),
                .result_stride = row_bytes(product_.sums),
                .prefetch = next,
                .prefetch_step = prefetch_step_};
    for (i64 tile = 0; tile < tiles_; ++tile) multiply_rows(job, short_tile_ + (tile < tall_tiles_ ? 1 : 0));
  }

  void transform_back(i64 position, i64 panels) const {
    const i64 pixel_bytes = row_bytes(product_.result);
    Patch sums{};
    const std::byte* first = start_of(product_.sums) + (position * row_bytes(product_.sums));
    for (int element = 0; element < algorithm_.patch_size(); ++element) sums[element] = first + (element * pixel_bytes);
    task_.compiled.patch_routines.output(sums.data(), start_of(product_.result), pixel_bytes, panels * width_);
  }

  void convolve_directly(const Square& square, i64 panel, i64 panels) const {
    const Patch patch = patch_of(square);
    const i64 rows = square.lines * algorithm_.side;
    std::array<const void*, kLargestSquare * kTaps> runs{};
    for (i64 row = 0; row < rows; ++row) {
      const i64 corner = (row / algorithm_.side * algorithm_.patch_side()) + (row % algorithm_.side);
      for (int tap = 0; tap < kTaps; ++tap) {
        runs[(row * kTaps) + tap] =
            patch[corner + (tap / kWinogradWindow * algorithm_.patch_side()) + (tap % kWinogradWindow)];
      }
    }
    TileJob job{.runs = runs.data(),
                .runs_per_row = kTaps,
                .taps = kTaps,
                .depth = image_.channels,
                .run_step = kElementBytes,
                .panel = weights_of(panel, algorithm_.window_plane()),
                .panel_stride = panel_stride(),
                .panels = panels,
                .result = start_of(product_.result),
                .result_stride = row_bytes(product_.result)};
    job.prefetch = job.panel;
    const i64 tiles = ceil_divide(rows, host().tile_rows);
    for (i64 tile = 0; tile < tiles; ++tile) multiply_rows(job, Share(rows, tiles, tile).size());
  }

  void finish(const Square& square, i64 panel, i64 panels) const {
    const i64 pixel_bytes = row_bytes(product_.result);
    const auto start = reinterpret_cast<std::uintptr_t>(start_of(product_.result)) - (panel * host().panel_bytes());
    for (i64 y = 0; y < square.lines; ++y) {
      const i64 row = square.first_row + (y * image_.width);
      task_.workspace.tiles[product_.result] = {.origin = start + (((y * algorithm_.side) - row) * pixel_bytes),
                                                .stride = blocking_.tiles[product_.result].stride};
      call(task_.compiled.schedule.epilogue, row, square.pixels, panel * width_,
           std::min((panel + panels) * width_, blocking_.columns));
    }
  }

  const Task& task_;
  const Product& product_;
  Winograd algorithm_;
  const Blocking& blocking_;
  const ImageSizes& image_;
  i64 block_;
  Share squares_;
  Share panels_;
  std::vector<i64>& grains_;
  i64 width_;
  i64 tiles_;
  i64 short_tile_;  ///< Its rows; the first `tall_tiles_` have one more.
  i64 tall_tiles_;
  i64 prefetch_step_;
};

}  // namespace

void run_winograd(const Task& task) { WinogradTask(task).run(); }

}  // namespace fusile::cpu
