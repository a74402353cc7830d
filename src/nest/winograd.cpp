#include "nest/winograd.h"

#include <algorithm>
#include <cmath>

#include "nest/stages.h"

namespace fusile {
namespace {

constexpr int kTaps = kWinogradWindow * kWinogradWindow;
// For each vector of a transformed patch, with its way through the cache.
constexpr double kInstructionsToTransform = 12;
// It rounds more and its weights are larger, so it must be clearly faster.
constexpr double kLongestRelativeTime = 0.8;

/// Where the polynomials are evaluated, besides at infinity. For a side of 4, these lose a quarter of the precision
/// that 0, ±1 and ±2 do, and their powers are exact.
std::vector<double> points_for(int side) {
  if (side == 2) return {0, 1, -1};
  return {0, 0.625, -0.625, 1.5, -1.5};
}

/// From the constant term up, the polynomial whose roots are the points other than number `omitted`.
std::vector<double> with_roots(const std::vector<double>& points, std::size_t omitted) {
  std::vector<double> coefficients(points.size() + 1);
  coefficients.front() = 1;
  for (std::size_t root = 0; root < points.size(); ++root) {
    if (root == omitted) continue;
    for (std::size_t degree = coefficients.size(); degree-- > 0;) {
      coefficients[degree] = (degree > 0 ? coefficients[degree - 1] : 0) - (points[root] * coefficients[degree]);
    }
  }
  return coefficients;
}

bool has_contiguous_channels(const Nest& nest, const Term& product) {
  const Term& left = nest.terms[product.operands[0]];
  if (left.kind != TermKind::Load) return false;
  const IndexSet guarded = left.operands.empty() ? 0 : nest.terms[left.operands.front()].free;
  return std::ranges::any_of(ids_in(product.bound & ~guarded), [&](int axis) {
    return stride_along(product.index, axis) == Expr(1) && nest.stride(left.index, axis) == Expr(1) &&
           exact_div(nest.variables[axis].extent, channels_of(nest, product));
  });
}

}  // namespace

Winograd::Matrix Winograd::input_matrix() const {
  const std::vector<double> points = points_for(side);
  Matrix matrix(patch_side());
  for (std::size_t row = 0; row < matrix.size(); ++row) matrix[row] = with_roots(points, row);
  return matrix;
}

Winograd::Matrix Winograd::window_matrix() const {
  const std::vector<double> points = points_for(side);
  Matrix matrix;
  for (const double point : points) {
    double scale = 1;
    for (const double other : points) scale /= other != point ? point - other : 1;
    matrix.push_back({scale, scale * point, scale * point * point});
  }
  matrix.push_back({0, 0, 1});
  return matrix;
}

Winograd::Matrix Winograd::output_matrix() const {
  Matrix matrix(side);
  for (int power = 0; power < side; ++power) {
    for (const double point : points_for(side)) matrix[power].push_back(std::pow(point, power));
    matrix[power].push_back(power == side - 1 ? 1 : 0);
  }
  return matrix;
}

Expr channels_of(const Nest& nest, const Term& product) { return floor_div(nest.extent(product.bound), kTaps); }

bool is_in_image_order(const Nest& nest, const Term& product) {
  return product.index == (nest.flat_index(nest.rows) * nest.extent(product.bound)) + nest.flat_index(product.bound) &&
         exact_div(nest.extent(nest.rows), fusile::product(product.image));
}

std::optional<WinogradChoice> choose_winograd(const Nest& nest, const Term& product, const Setting& setting) {
  if (product.image.empty() || nest.stages.size() != 2 || nest.count(TermKind::Contract) != 1) return std::nullopt;
  const Target& target = setting.target;
  const i64 channels = channels_of(nest, product).as_constant().value_or(0);
  const double columns = setting.count(nest.extent(product.free & ~nest.outer()));
  if (channels == 0 || channels % target.lanes != 0 || columns < kFewestWinogradChannels) return std::nullopt;
  if (nest.batch != 0 || streamed_stage(nest) != 0 || !has_contiguous_channels(nest, product)) return std::nullopt;

  const auto products_us = [&](double rows, double count) {
    const double weights = count * static_cast<double>(channels) * columns;
    return std::max(2 * rows * weights / (target.flops_per_us * target.workers),
                    weights * sizeof(float) / target.memory_bytes_per_us);
  };
  const double pixels = setting.count(nest.extent(nest.rows));
  std::optional<WinogradChoice> best;
  for (const Winograd algorithm : {Winograd{2}, Winograd{4}}) {
    double squares = pixels;
    for (const Expr& length : product.image) {
      squares *= setting.count(ceil_div(length, algorithm.side)) / setting.count(length);
    }
    const double vectors = squares * algorithm.patch_size() * (static_cast<double>(channels) + columns) / target.lanes;
    const double us = products_us(squares, algorithm.patch_size()) +
                      (vectors * kInstructionsToTransform / (target.instructions_per_us * target.workers));
    const double relative_time = us / products_us(pixels, kTaps);
    if (relative_time < (best ? best->relative_time : kLongestRelativeTime)) best = {algorithm, relative_time};
  }
  return best;
}

}  // namespace fusile
