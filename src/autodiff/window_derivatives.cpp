#include "autodiff/window_derivatives.h"

#include <algorithm>
#include <ranges>

#include "autodiff/combining_tangents.h"
#include "autodiff/on_chip.h"
#include "autodiff/values.h"
#include "ops/ops.h"

namespace fusile::autodiff {
namespace {

/// The windows along one axis.
struct Line {
  int axis = 0;
  ops::WindowAxis window;
  /// Of elements, and of windows.
  Expr length;
  Expr count;

  /// Whether they lie side by side, so that a reshape gives each its elements.
  [[nodiscard]] bool are_tiles() const {
    return window.size == 1 || (window.dilation == 1 && (window.size == window.stride || count == 1));
  }
};

std::vector<Line> lines_of(Value y) {
  const Window window = (*y.graph)[y.id].get<Window>();
  const Value x = operands_of(y).front();
  std::vector<Line> lines;
  for (int axis = 0; axis < y.rank(); ++axis) {
    Line line{axis, {window.sizes[axis], window.strides[axis], window.dilations[axis]}, x.size(axis), y.size(axis)};
    if (!line.are_tiles()) line.window.size = x.sizes().pin(line.window.size);
    if (line.window.size != 1 || line.window.stride != 1) lines.push_back(line);
  }
  return lines;
}

/// `x` with these sizes in place of `axes` of its own, from `first` on.
Shape shape_with(Value x, int first, int axes, const Shape& sizes) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + first + axes), sizes.begin(), sizes.end());
  return shape;
}

/// A view with a new axis before `axis`, along which each row starts `shift` elements after the one before, as in a
/// Hankel matrix. Each element of `x` comes `repeats` times in a row, and the axis starts over at its end.
Value shifted_rows(Value x, int axis, i64 rows, i64 shift, i64 repeats = 1) {
  if (rows == 1) return expand_dims(repeat(x, axis, repeats), {axis});
  // The last row starts inside the axis, so two more copies are enough.
  const i64 copies = rows + 2;
  const Expr length = x.size(axis) * repeats;
  const Value tiled = broadcast_to(reshape(x, shape_with(x, axis, 1, {1, x.size(axis), 1})),
                                   shape_with(x, axis, 1, {copies, x.size(axis), repeats}));
  const Value flat = reshape(tiled, shape_with(x, axis, 1, {length * copies}));
  return reshape(narrow(flat, axis, 0, (length + shift) * rows), shape_with(x, axis, 1, {rows, length + shift}));
}

/// A view in which the axis becomes two: the places within a window, and the windows.
Value places_of(Value x, const Line& line) {
  const auto& [axis, window, length, count] = line;
  if (line.are_tiles() && window.size != 1) {
    const Shape tiled = shape_with(x, axis, 1, {count, window.size});
    return move_axis(reshape(narrow(x, axis, 0, count * window.size), tiled), axis + 1, axis);
  }
  return narrow(shifted_rows(x, axis, window.size.constant_part(), window.dilation), axis + 1, 0, count, window.stride);
}

/// The windows that may cover each element of a line. They lie along a new axis before the line's.
class Cover {
 public:
  explicit Cover(Line line) : line_(std::move(line)) {
    const ops::WindowAxis& window = line_.window;
    const Expr nearby = window.stride == 1 ? window.size : ceil_div(window.span(), window.stride);
    if (nearby.is_constant() && !provably_at_most(line_.count, nearby)) nearby_ = nearby.constant_part();
  }

  /// For each element, the values of those windows, or zeros where there are none.
  [[nodiscard]] Value spread(Value per_window) const {
    const auto& [axis, window, length, count] = line_;
    if (!nearby_) return expand_dims(per_window, {axis + 1});
    const i64 step = window.stride == 1 ? window.dilation : 1;
    std::vector<ops::Padding> margins(per_window.rank());
    margins[axis] = {(*nearby_ - 1) * step, ceil_div(length, window.stride) - count};
    const Value padded = pad(per_window, margins, scalar_like(per_window, 0));
    return narrow(shifted_rows(padded, axis, *nearby_, step * window.stride, window.stride), axis + 1, 0, length);
  }

  /// For each element, the sum of the `terms` of the windows that do cover it.
  [[nodiscard]] Value total(Value terms) const {
    const auto& [axis, window, length, count] = line_;
    const bool all_cover = nearby_ && (window.stride == 1 || window.size == *nearby_ * window.stride);
    if (!all_cover) terms = where(align_at(covers(*terms.graph), axis, terms.rank()), terms, 0);
    return squeeze(sum(terms, {axis}), {axis});
  }

 private:
  [[nodiscard]] Value covers(Graph& graph) const {
    const auto& [axis, window, length, count] = line_;
    const auto number = [&](const Expr& size) { return ops::from_size(graph, size); };
    const Value position = ops::iota(graph, {length});
    const Value start = ops::iota(graph, {nearby_ ? Expr(*nearby_) : count, 1}) * number(window.stride);
    const Value phase = binary(Op::Rem, position, number(window.stride));
    const Value place = (nearby_ ? phase + number((*nearby_ - 1) * window.stride) : position) - start;
    const Value is_inside = less_equal(0, place) & less(place, number(window.span()));
    return window.dilation == 1 ? is_inside : is_inside & equal(binary(Op::Rem, place, number(window.dilation)), 0);
  }

  Line line_;
  /// How many windows there are around an element. Absent if it takes no longer to go through all.
  std::optional<i64> nearby_;
};

/// One step from a pool's operand to its result.
struct Stage {
  std::vector<Line> lines;
  Value operand;
  Value extremes;

  /// For each window, the sum of `terms` where the operand has the extreme.
  [[nodiscard]] Value sum_at_extremes(Value terms) const {
    // Tiles have no more places than the operand has elements, so the planner is free to store them.
    std::optional<OnChip> on_chip;
    if (!lines.empty() && !lines.front().are_tiles()) on_chip.emplace(*terms.graph);
    Value elements = operand;
    for (const Line& line : lines | std::views::reverse) {
      elements = places_of(elements, line);
      terms = places_of(terms, line);
    }
    ops::Axes places;
    for (const Line& line : lines) places.push_back(line.axis + std::ssize(places));
    return squeeze(sum(where(is_extreme(elements, expand_dims(extremes, places)), terms, 0), places), places);
  }
};

std::vector<Stage> stages_of(Value y) {
  const std::vector<Line> lines = lines_of(y);
  Value x = operands_of(y).front();
  if (std::ranges::all_of(lines, &Line::are_tiles)) return {{lines, x, y}};
  const Reducer reducer = reducer_of((*y.graph)[y.id]).value();
  std::vector<Stage> stages;
  for (const Line& line : lines) {
    std::vector<ops::WindowAxis> window(y.rank());
    window[line.axis] = line.window;
    stages.push_back({{line}, x, &line == &lines.back() ? y : pool(x, reducer, window)});
    x = stages.back().extremes;
  }
  return stages;
}

Value sum_at_extremes(const std::vector<Stage>& stages, Value terms) {
  for (const Stage& stage : stages) terms = stage.sum_at_extremes(terms);
  return terms;
}

/// For each window, the share of each of its equal extremes.
Value shares_of(const std::vector<Stage>& stages) {
  const Value x = stages.front().operand;
  const Value ones = broadcast_to(ops::from_size(*x.graph, 1, arithmetic_type(x.dtype())), x.shape());
  return 1 / maximum(sum_at_extremes(stages, ones), 1);
}

bool is_empty(Value y) { return product(y.shape()) == 0; }

}  // namespace

Value window_extreme_tangent(Value y, Value t) {
  if (is_empty(y)) return zeros_like(y);
  const std::vector<Stage> stages = stages_of(y);
  return cast(sum_at_extremes(stages, widen(t)) * shares_of(stages), y.dtype());
}

std::optional<Value> pull_back_windows(Value y, Value cotangent) {
  if ((*y.graph)[y.id].op != Op::WindowReduce || is_empty(y)) return std::nullopt;
  const Reducer reducer = reducer_of((*y.graph)[y.id]).value();
  if (reducer == Reducer::Product) return std::nullopt;
  if (reducer == Reducer::Sum) {
    const std::vector<i64> strides = (*y.graph)[y.id].get<Window>().strides;
    if (std::ranges::all_of(strides, [](i64 stride) { return stride == 1; })) return std::nullopt;
    Value totals = widen(cotangent);
    for (const std::vector<Line> lines = lines_of(y); const Line& line : lines | std::views::reverse) {
      const OnChip on_chip(*y.graph);
      const Cover cover(line);
      totals = cover.total(cover.spread(totals));
    }
    return cast(totals, y.dtype());
  }
  if (std::ranges::all_of(lines_of(y), &Line::are_tiles)) return std::nullopt;
  const std::vector<Stage> stages = stages_of(y);
  Value totals = widen(cotangent) * shares_of(stages);
  for (const auto& [lines, operand, extremes] : stages | std::views::reverse) {
    const OnChip on_chip(*y.graph);
    const Cover cover(lines.front());
    const Value wins = is_extreme(expand_dims(operand, {lines.front().axis}), cover.spread(extremes));
    totals = cover.total(where(wins, cover.spread(totals), 0));
  }
  return cast(totals, y.dtype());
}

}  // namespace fusile::autodiff
