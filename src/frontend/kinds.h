// What the public enumerations mean to the composites.
#pragma once

#include <array>
#include <optional>

#include "fusile/sparse.h"
#include "fusile/tensor.h"
#include "ops/indexing.h"
#include "ops/pooling.h"

namespace fusile {

inline std::optional<Reducer> reducer_of(Combining combining) {
  constexpr std::array<std::optional<Reducer>, 5> kReducers{std::nullopt, Reducer::Sum, Reducer::Product, Reducer::Max,
                                                            Reducer::Min};
  return kReducers.at(static_cast<std::size_t>(combining));
}

/// Absent for the mean.
inline std::optional<Reducer> reducer_of(Aggregation aggregation) {
  constexpr std::array<std::optional<Reducer>, 4> kReducers{Reducer::Sum, std::nullopt, Reducer::Max, Reducer::Min};
  return kReducers.at(static_cast<std::size_t>(aggregation));
}

inline ops::Border border_of(PadMode mode) {
  constexpr std::array kBorders{ops::Border::Edge, ops::Border::Reflect, ops::Border::Wrap};
  return kBorders.at(static_cast<std::size_t>(mode));
}

inline ops::Value pool_as(Pooling kind, ops::Value x, const std::vector<ops::WindowAxis>& window) {
  if (kind == Pooling::Mean || kind == Pooling::MeanWithPadding) {
    return ops::average_pool(x, window, kind == Pooling::MeanWithPadding);
  }
  constexpr std::array kReducers{Reducer::Sum, Reducer::Product, Reducer::Max, Reducer::Min};
  return ops::pool(x, kReducers.at(static_cast<std::size_t>(kind)), window);
}

/// `size_of` turns a `Size` into an expression.
std::vector<ops::WindowAxis> window_axes(const Sliding& sliding, i64 count, const auto& size_of) {
  const auto entry = [&](std::string_view what, const auto& list, i64 axis, auto absent) {
    if (list.empty()) return absent;
    if (std::ssize(list) != count) fail("expected {} for {} spatial axes, got {}", what, count, list.size());
    return list[axis];
  };
  std::vector<ops::WindowAxis> window;
  for (i64 axis = 0; axis < count; ++axis) {
    const Padding padding = entry("padding", sliding.padding, axis, Padding{});
    const ops::WindowAxis sliding_axis{.stride = entry("strides", sliding.strides, axis, i64{1}),
                                       .dilation = entry("dilations", sliding.dilations, axis, i64{1}),
                                       .padding = {size_of(padding.low), size_of(padding.high)}};
    if (sliding_axis.stride < 1 || sliding_axis.dilation < 1) fail("strides and dilations must be positive");
    if (padding.interior != 0) fail("a window takes no interior padding");
    window.push_back(sliding_axis);
  }
  return window;
}

}  // namespace fusile
