#include "ops/pooling.h"

#include <algorithm>
#include <utility>

#include "ops/elementwise.h"

namespace fusile::ops {
namespace {

/// The axis's own padding, with room for the overhang of `ceil_mode`.
Padding full_padding(const WindowAxis& axis, const Expr& size) {
  if (!axis.ceil_mode) return axis.padding;
  const Expr end = axis.padding.low + size;
  const Expr last_window =
      min(ceil_div(end + axis.padding.high - axis.span(), axis.stride), floor_div(end - 1, axis.stride));
  return {axis.padding.low, max((last_window * axis.stride) + axis.span() - end, 0)};
}

std::vector<Padding> full_padding(Value x, const std::vector<WindowAxis>& window) {
  std::vector<Padding> padding;
  i64 axis = -std::ssize(window);
  padding.reserve(window.size());
  for (const WindowAxis& sliding : window) padding.push_back(full_padding(sliding, x.size(axis++)));
  return padding;
}

Value reduce_windows(Value padded, Reducer reducer, const std::vector<WindowAxis>& window) {
  const std::size_t whole = padded.rank() - window.size();
  Window attributes{reducer, Shape(whole, 1), std::vector<i64>(whole, 1), std::vector<i64>(whole, 1)};
  for (const WindowAxis& axis : window) {
    attributes.sizes.push_back(axis.size);
    attributes.strides.push_back(axis.stride);
    attributes.dilations.push_back(axis.dilation);
  }
  return emit(*padded.graph, {.op = Op::WindowReduce, .operands = {padded.id}, .attributes = std::move(attributes)});
}

/// How many elements each window averages, in a shape that broadcasts against the result.
Value window_counts(Value x, const std::vector<WindowAxis>& window, bool count_padding) {
  std::vector<Padding> uncounted = full_padding(x, window);
  Shape counted;
  Expr volume = 1;
  for (i64 i = 0; i < std::ssize(window); ++i) {
    const Padding own = count_padding ? window[i].padding : Padding{};
    counted.push_back(own.low + x.size(i - std::ssize(window)) + own.high);
    uncounted[i] = {uncounted[i].low - own.low, uncounted[i].high - own.high};
    volume = volume * window[i].size;
  }
  const auto adds_nothing = [](const Padding& p) { return p.low.bounds().max <= 0 && p.high.bounds().max <= 0; };
  if (std::ranges::all_of(uncounted, adds_nothing)) return from_size(*x.graph, volume, x.dtype());
  const Value ones = broadcast_to(scalar_like(x, 1), counted);
  return reduce_windows(pad(ones, uncounted, scalar_like(x, 0)), Reducer::Sum, window);
}

}  // namespace

Value pool(Value x, Reducer reducer, const std::vector<WindowAxis>& window) {
  const Value identity = scalar(*x.graph, x.dtype(), identity_of(reducer, x.dtype()));
  return reduce_windows(pad(x, full_padding(x, window), identity), reducer, window);
}

Value average_pool(Value x, const std::vector<WindowAxis>& window, bool count_padding) {
  const Value wide = widen(x);
  const Value totals = pool(wide, Reducer::Sum, window);
  return cast(totals / window_counts(wide, window, count_padding), x.dtype());
}

}  // namespace fusile::ops
