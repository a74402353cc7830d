// Winograd's algorithm for 3×3 convolutions: where it applies, and its matrices.
//
// A square of `side`² outputs is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ d B)]A, for the window w and the patch d of (`side` + 2)² inputs.
// The sum over the channels goes inside, so it is one matrix product for each element of the patch.
//
// The transforms mix a whole patch, so an output's error follows the patch and not its own window, and nothing stays
// exact. A square takes the direct algorithm wherever that could be seen.
#pragma once

#include <optional>
#include <vector>

#include "graph/winograd_form.h"
#include "nest/loop_work.h"

namespace fusile {

/// The *grain* of some floats is the lowest bit that is set in any of their significands. Products are exact if their
/// factors' grains multiply to this. It is also the grain of numbers that the algorithm must not be given at all.
inline constexpr i64 kCoarsestGrain = i64{1} << 23;

struct Winograd {
  using Matrix = std::vector<std::vector<double>>;

  /// 2 or 4.
  int side = 0;

  [[nodiscard]] int patch_side() const { return side + kWinogradWindow - 1; }
  [[nodiscard]] int patch_size() const { return patch_side() * patch_side(); }
  /// The planes of a panel of weights: one for each element of a patch, one for each tap of the plain window, and one
  /// whose rows all hold each column's grain.
  [[nodiscard]] int window_plane() const { return patch_size(); }
  [[nodiscard]] int grain_plane() const { return window_plane() + (kWinogradWindow * kWinogradWindow); }
  [[nodiscard]] int planes() const { return grain_plane() + 1; }
  /// Bᵀ, G and Aᵀ.
  [[nodiscard]] Matrix input_matrix() const;
  [[nodiscard]] Matrix window_matrix() const;
  [[nodiscard]] Matrix output_matrix() const;
};

struct WinogradChoice {
  Winograd algorithm;
  /// Its time over that of the direct algorithm.
  double relative_time = 1;
};

/// The fastest one for a nest that is a 3×3 convolution and its epilogue, if any beats the direct algorithm. The
/// window must be constant, which this does not check.
std::optional<WinogradChoice> choose_winograd(const Nest& nest, const Term& product, const Setting& setting);

/// Whether the rows count images, lines and pixels, and the depth lines, pixels and channels, in that order.
bool is_in_image_order(const Nest& nest, const Term& product);

Expr channels_of(const Nest& nest, const Term& product);

}  // namespace fusile
