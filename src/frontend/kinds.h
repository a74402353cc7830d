// What the public enumerations mean to the composites.
#pragma once

#include <array>
#include <optional>

#include "fusile/sparse.h"
#include "fusile/tensor.h"
#include "ops/indexing.h"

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

}  // namespace fusile
