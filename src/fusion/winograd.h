// Winograd's algorithm for 3×3 convolutions: where it applies, and its matrices.
//
// A square of `side`² outputs is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ d B)]A, for the window w and the patch d of (`side` + 2)² inputs.
// The sum over the channels goes inside, so it is one matrix product for each element of the patch.
#pragma once

#include <optional>
#include <vector>

#include "fusion/loop_work.h"
#include "graph/winograd_form.h"

namespace fusile {

struct Winograd {
  using Matrix = std::vector<std::vector<double>>;

  /// 2 or 4.
  int side = 0;

  [[nodiscard]] int patch_side() const { return side + kWinogradWindow - 1; }
  [[nodiscard]] int patch_size() const { return patch_side() * patch_side(); }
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
