// Describes a load to TMA. What lies outside a tensor map reads as zero, so a map also serves as the guard of a
// padding.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cuda/generator.h"
#include "nest/nest.h"

namespace fusile::cuda {

// As in device/swizzled_tile.cuh. The unit is that of 16-bit elements.
inline constexpr int kUnitElements = 8;
inline constexpr int kPanelLineBytes = 128;

// The lanes that share a row of a fragment.
inline constexpr int kLanesInRow = 4;

inline int panel_elements(DType dtype) { return kPanelLineBytes / static_cast<int>(bytes_of(dtype)); }

/// The sides of an operand's tile, each with the outermost axis first.
struct TileAxes {
  std::span<const int> outer;
  std::span<const int> depth;
  /// The way that its lines run.
  bool along_depth = true;
  /// Whether each tile has one panel's length of the depth, and begins at a multiple of that.
  bool steps_by_panels = false;

  [[nodiscard]] std::span<const int> along() const { return along_depth ? depth : outer; }
  [[nodiscard]] std::span<const int> across() const { return along_depth ? outer : depth; }
};

struct TensorView {
  /// Its boxes are still to be sized.
  TensorMap map;
  /// Of the first element of a box, in terms of the nest's axes. One that is missing is the first point of its side.
  std::vector<std::optional<Expr>> coordinates;
  /// For im2col: where in the window the box lies, along each spatial axis.
  std::vector<Expr> taps;

  [[nodiscard]] bool is_matrix() const { return map.axes.size() == 2; }
};

/// As boxes or, for the patches of a convolution, in the im2col mode.
std::optional<TensorView> view_for_tma(const Nest& nest, const Term& load, const TileAxes& tile);

/// A view of a right operand that brings its lines in the order which leaves each thread runs of `width` neighbouring
/// columns among its sums. It has five axes, all of them boxed but the last, which counts groups of four runs. Its last
/// coordinate is what the batch adds.
std::optional<TensorView> with_runs_of_columns(const TensorView& view, int width);

/// A view of a matrix whose third coordinate is a line to start from. The second counts from there, so the lines before
/// the start read as zeros.
TensorView with_movable_start(TensorView view);

/// The expressions that must not be negative for `load` to read; nothing if its guard is of another kind.
std::optional<std::vector<Expr>> conditions_of(const Nest& nest, const Term& load);

}  // namespace fusile::cuda
