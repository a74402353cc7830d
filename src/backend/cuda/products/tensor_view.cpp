// Each view takes what its axes account for out of the load's offset and guard, and is right if nothing is left.
#include "backend/cuda/products/tensor_view.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "backend/gpu/task.h"
#include "nest/term_tests.h"

namespace fusile::cuda {
namespace {

// Coordinates have 32 bits and a sign, and a tile may reach beyond the end.
constexpr i64 kLongestMappedAxis = i64{1} << 30U;
constexpr std::size_t kMostMappedAxes = 5;
constexpr i64 kLargestStepOfPixels = 8;
// By the number of spatial axes, the bits of each corner and tap of im2col.
constexpr std::array kBitsOfTap{16U, 8U, 5U};

class ViewBuilder {
 public:
  ViewBuilder(const Nest& nest, const Term& load, const TileAxes& tile, std::vector<Expr> conditions)
      : nest_(nest),
        tile_(tile),
        panel_(panel_elements(load.dtype)),
        unit_(kVectorBytes / static_cast<int>(bytes_of(load.dtype))),
        conditions_(std::move(conditions)),
        view_{.map = {.buffer = load.tensor, .offset = load.index, .swizzle_bytes = kPanelLineBytes}} {}

  /// With `in_runs`, a box has only the innermost axis of the depth, and no step straddles two runs of that.
  std::optional<TensorView> as_boxes(bool in_runs) && {
    const auto add_depth = [&] { return in_runs ? add_run_of_depth() : add_side(tile_.depth); };
    const bool has_sides =
        tile_.along_depth ? add_depth() && add_side(tile_.outer) : add_side(tile_.outer) && add_depth();
    if (!has_sides) return std::nullopt;
    // These stay the same throughout a box.
    const IndexSet further = nest_.batch | (in_runs ? set_of(tile_.depth.first(tile_.depth.size() - 1)) : 0);
    for (const int axis : ids_in(view_.map.offset.indices() & further)) {
      const std::optional<Expr> stride = stride_of(axis);
      if (!stride) continue;
      const Expr& extent = nest_.variables[axis].extent;
      const bool is_flipped = stride->bounds().max < 0;
      add_axis({.extent = extent, .stride = is_flipped ? -*stride : *stride},
               is_flipped ? extent - 1 - nest_.variable(axis) : nest_.variable(axis));
    }
    add_rest_of_batch();
    // The device code knows maps of two axes and of five.
    while (!view_.is_matrix() && view_.map.axes.size() < kMostMappedAxes) add_single();
    return std::move(*this).if_complete();
  }

  /// The lines of a tile are pixels, and each panel has channels of one tap.
  std::optional<TensorView> as_patches() && {
    const std::span<const int> pixels = tile_.across();
    if (!tile_.steps_by_panels || nest_.ragged || tile_.along().empty() || pixels.empty()) return std::nullopt;
    view_.map.is_im2col = true;
    const int channel = tile_.along().back();
    if (!exact_div(nest_.variables[channel].extent, panel_)) return std::nullopt;
    // The channels may be padded to whole panels.
    const std::optional<Expr> further = take_bound(channel, -1);
    const Expr channels = further ? *further + nest_.variable(channel) + 1 : nest_.variables[channel].extent;
    if (channels.indices() != 0) return std::nullopt;
    add_axis({.extent = channels, .stride = 1}, nest_.variable(channel));
    const bool has_images = pixels.size() > 1 && find_bound(pixels.front(), 1) == conditions_.end() &&
                            find_bound(pixels.front(), -1) == conditions_.end();
    for (const int axis : pixels.subspan(has_images ? 1 : 0) | std::views::reverse) {
      if (!add_spatial(axis)) return std::nullopt;
    }
    if (const std::optional<Expr> stride = has_images ? stride_of(pixels.front()) : std::nullopt) {
      add_axis({.extent = nest_.variables[pixels.front()].extent, .stride = *stride}, nest_.variable(pixels.front()));
    } else {
      add_single();
    }
    const std::vector<int> batch = ids_in(view_.map.offset.indices() & nest_.batch);
    if (further && !batch.empty()) return std::nullopt;
    for (const int axis : batch | std::views::reverse) add_group(axis);
    return fits_im2col() ? std::move(*this).if_complete() : std::nullopt;
  }

 private:
  [[nodiscard]] std::optional<Expr> stride_of(int axis) const { return nest_.stride(view_.map.offset, axis); }

  void add_axis(TensorMap::Axis axis, const Expr& coordinate) {
    view_.map.offset = view_.map.offset - (coordinate * axis.stride);
    view_.map.axes.push_back(std::move(axis));
    view_.coordinates.emplace_back(coordinate);
  }
  void add_single() { add_axis({.extent = 1, .stride = unit_}, 0); }

  /// What the batch adds without a stride, as where heads share their keys, is one more axis, in units.
  void add_rest_of_batch() {
    const std::optional<Expr> units = exact_div(view_.map.offset, unit_);
    if (!units || units->indices() == 0 || !contains(nest_.batch, units->indices())) return;
    const auto [least, most] = units->bounds();
    if (least >= 0 && most < kLongestMappedAxis) add_axis({.extent = most + 1, .stride = unit_}, *units);
  }

  [[nodiscard]] Expr flat_position(std::span<const int> axes) const {
    Expr position = 0;
    for (const int axis : axes) position = (position * nest_.variables[axis].extent) + nest_.variable(axis);
    return position;
  }

  /// As one axis of the map.
  bool add_joined(std::span<const int> axes) {
    const std::optional<Expr> stride = axes.empty() ? std::nullopt : stride_of(axes.back());
    if (stride) add_axis({.extent = nest_.extent(set_of(axes)), .stride = *stride}, flat_position(axes));
    return stride.has_value();
  }

  bool add_side(std::span<const int> axes) {
    if (!add_joined(axes)) return false;
    view_.coordinates.back().reset();
    return true;
  }

  bool add_run_of_depth() {
    const std::span<const int> depth = tile_.depth;
    if (!tile_.steps_by_panels || depth.empty() || !exact_div(nest_.variables[depth.back()].extent, panel_) ||
        !add_joined(depth.last(1))) {
      return false;
    }
    if (conditions_.size() != 1) return true;
    // The batch may be chunks of a longer depth, of which the last is padded.
    const Expr rest = conditions_.front() + nest_.variable(depth.back());
    if (!contains(nest_.batch, rest.indices())) return false;
    const Expr last = substitute(
        rest, [](const Atom& atom) { return atom.kind == AtomKind::Index ? std::optional(Expr(0)) : std::nullopt; });
    if ((last - rest).bounds().min < 0) return false;
    lengthen(view_.map.axes.size() - 1, last - rest, last + 1);
    conditions_.clear();
    return true;
  }

  void lengthen(std::size_t position, const Expr& shift, const Expr& extent) {
    view_.map.offset = view_.map.offset - (shift * view_.map.axes[position].stride);
    view_.map.axes[position].extent = extent;
    view_.coordinates[position] = view_.coordinates[position].value_or(0) + shift;
  }

  /// The condition that grows, or falls, along `axis`.
  [[nodiscard]] std::vector<Expr>::iterator find_bound(int axis, int sign) {
    return std::ranges::find_if(conditions_, [&](const Expr& condition) {
      return (stride_along(condition, axis).value_or(0) * sign).bounds().min > 0;
    });
  }

  std::optional<Expr> take_bound(int axis, int sign) {
    const auto found = find_bound(axis, sign);
    if (found == conditions_.end()) return std::nullopt;
    Expr bound = std::move(*found);
    conditions_.erase(found);
    return bound;
  }

  /// The padding shows which tap goes with an axis of the result, and how many pixels the image has along it.
  bool add_spatial(int axis) {
    const std::optional<Expr> lower = take_bound(axis, 1);
    const std::optional<Expr> upper = take_bound(axis, -1);
    const Expr read = lower ? *lower : upper ? -*upper : nest_.variable(axis);
    Expr tap = 0;
    for (const int window : ids_in(read.indices() & set_of(tile_.along().first(tile_.along().size() - 1)))) {
      tap = tap + (nest_.variable(window) * stride_along(read, window).value_or(0));
    }
    const i64 step = stride_along(read, axis).value_or(0).as_constant().value_or(0);
    if (step < 1 || step > kLargestStepOfPixels || !stride_of(axis)) return false;
    const Expr first = lower ? *lower - tap - (nest_.variable(axis) * step) : 0;
    const Expr corner = first + (nest_.variable(axis) * step);
    const Expr last = first + ((nest_.variables[axis].extent - 1) * step);
    const Expr extent = 1 + (upper ? *upper + corner + tap : last + tap.bounds().max);
    const std::optional<Expr> stride = exact_div(*stride_of(axis), step);
    if (!stride || first.indices() != 0 || extent.indices() != 0) return false;
    add_axis({.extent = extent,
              .stride = *stride,
              .step = static_cast<int>(step),
              .lower_corner = first,
              .upper_corner = last + 1 - extent},
             corner);
    view_.map.offset = view_.map.offset - (tap * *stride);
    view_.taps.push_back(tap);
    return true;
  }

  /// Each point of the batch has its own run of the channels, or of the images.
  void add_group(int axis) {
    const std::optional<Expr> stride = stride_of(axis);
    std::vector<TensorMap::Axis>& axes = view_.map.axes;
    const std::size_t position = stride == axes.front().extent ? 0 : axes.size() - 1;
    // A step of the depth would go on into the images of the next point.
    const bool overruns = !tile_.along_depth && !exact_div(nest_.extent(set_of(tile_.depth)), panel_);
    if (!stride || (position > 0 && overruns)) return;
    const Expr run = axes[position].extent;
    if (run == 1) axes[position].stride = *stride;
    lengthen(position, nest_.variable(axis) * run, nest_.variables[axis].extent * run);
  }

  [[nodiscard]] bool fits_im2col() const {
    if (view_.taps.size() > kBitsOfTap.size()) return false;
    const i64 range = i64{1} << kBitsOfTap.at(view_.taps.size() - 1);
    const auto has_corners = [&](const TensorMap::Axis& axis) {
      return provably_within(axis.lower_corner + (range / 2), range) &&
             provably_within(axis.upper_corner + (range / 2), range);
    };
    return std::ranges::all_of(view_.map.axes, has_corners) &&
           std::ranges::all_of(view_.taps, [&](const Expr& tap) { return provably_within(tap, range); });
  }

  std::optional<TensorView> if_complete() && {
    const TensorMap& map = view_.map;
    const auto is_valid = [&](const TensorMap::Axis& axis) {
      const bool is_aligned = &axis == map.axes.data() ? axis.stride == 1 : exact_div(axis.stride, unit_).has_value();
      return is_aligned && axis.stride != 0 && axis.stride.bounds().min >= 0 &&
             axis.extent.bounds().max <= kLongestMappedAxis;
    };
    if (!conditions_.empty() || map.axes.size() > kMostMappedAxes || !std::ranges::all_of(map.axes, is_valid) ||
        map.offset.indices() != 0 || map.offset.bounds().min < 0 || !exact_div(map.offset, unit_)) {
      return std::nullopt;
    }
    return std::move(view_);
  }

  const Nest& nest_;
  const TileAxes& tile_;
  /// In elements.
  int panel_;
  int unit_;
  std::vector<Expr> conditions_;
  TensorView view_;
};

}  // namespace

std::optional<TensorView> view_for_tma(const Nest& nest, const Term& load, const TileAxes& tile) {
  const std::optional<std::vector<Expr>> conditions = conditions_of(nest, load);
  if (!conditions || nest.axes_of(load.index) != load.index.indices()) return std::nullopt;
  for (const bool in_runs : {false, true}) {
    if (auto boxes = ViewBuilder(nest, load, tile, *conditions).as_boxes(in_runs)) return boxes;
  }
  return ViewBuilder(nest, load, tile, *conditions).as_patches();
}

std::optional<TensorView> with_runs_of_columns(const TensorView& view, int width) {
  const std::vector<TensorMap::Axis>& axes = view.map.axes;
  if (view.map.is_im2col || view.coordinates[1]) return std::nullopt;
  const Expr& pitch = axes[1].stride;
  const int group = kLanesInRow * width;
  std::optional<Expr> groups = exact_div(axes[1].extent, group);
  if (!groups) return std::nullopt;
  Expr first = 0;
  // A tile may then reach into the next matrix, but those columns are dropped.
  for (std::size_t axis = 2; axis < axes.size(); ++axis) {
    if (axes[axis].extent == 1) continue;
    const std::optional<Expr> apart = exact_div(axes[axis].stride, pitch * group);
    if (!apart) return std::nullopt;
    first = first + (view.coordinates[axis].value_or(0) * *apart);
    groups = *groups + ((axes[axis].extent - 1) * *apart);
  }
  if (groups->bounds().max > kLongestMappedAxis) return std::nullopt;
  TensorView reordered{.map = view.map, .coordinates = {view.coordinates[0], 0, 0, 0, first}};
  // A fragment has two columns for each lane of a row, and a run goes on in the next fragment.
  reordered.map.axes = {axes[0],
                        {.extent = 2, .stride = pitch, .box = 2},
                        {.extent = kLanesInRow, .stride = pitch * width, .box = kLanesInRow},
                        {.extent = width / 2, .stride = pitch * 2, .box = width / 2},
                        {.extent = *groups, .stride = pitch * group}};
  return reordered;
}

TensorView with_movable_start(TensorView view) {
  const TensorMap::Axis lines = view.map.axes[1];
  view.map.axes.push_back(lines);
  view.map.axes.resize(kMostMappedAxes, {.extent = 1, .stride = lines.stride});
  view.coordinates.resize(kMostMappedAxes, Expr(0));
  return view;
}

std::optional<std::vector<Expr>> conditions_of(const Nest& nest, const Term& load) {
  std::vector<Expr> conditions;
  for (std::vector<TermId> pending = load.operands; !pending.empty();) {
    const Term& term = nest.terms[pending.back()];
    pending.pop_back();
    if (term.kind == TermKind::Condition) {
      conditions.push_back(term.index);
    } else if (applies(term, Op::And)) {
      pending.insert(pending.end(), term.operands.begin(), term.operands.end());
    } else {
      return std::nullopt;
    }
  }
  return conditions;
}

}  // namespace fusile::cuda
