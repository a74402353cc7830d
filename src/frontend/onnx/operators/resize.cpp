// Operators that resample an image.
#include <algorithm>
#include <cmath>

#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

/// floor(size × scale), with the product in float32 as in ONNX Runtime.
Expr scaled_size(Graph& graph, const Expr& size, double scale) {
  // Such scales multiply exactly, and an expression lets later operators see that two sizes are equal.
  constexpr i64 kDenominator = 16;
  if (const double numerator = scale * kDenominator; numerator == std::floor(numerator) && numerator < kMaxSize) {
    return floor_div(size * static_cast<i64>(numerator), kDenominator);
  }
  return as_sizes(cast(from_size(graph, size, DType::Float32) * scale, DType::Int64)).front();
}

std::vector<ResizedAxis> by_scales(Value x, const std::vector<int>& axes, const std::vector<double>& scales) {
  if (scales.size() != axes.size()) fail("expected {} scales, got {}", axes.size(), scales.size());
  std::vector<ResizedAxis> resized;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (!(scales[i] > 0)) fail("a scale must be positive, got {}", scales[i]);
    resized.push_back({axes[i], scaled_size(*x.graph, x.size(axes[i]), scales[i]), scales[i]});
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(Value x, const std::vector<int>& axes, const Shape& targets,
                                  std::optional<Reducer> common_scale) {
  if (targets.size() != axes.size()) fail("expected {} sizes, got {}", axes.size(), targets.size());
  std::vector<ResizedAxis> resized;
  std::vector<double> scales;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    resized.push_back({axes[i], targets[i]});
    if (!common_scale) continue;
    scales.push_back(static_cast<double>(x.sizes().pin(targets[i])) /
                     static_cast<double>(x.sizes().pin(x.size(axes[i]))));
  }
  if (scales.empty()) return resized;
  const double scale = common_scale == Reducer::Min ? std::ranges::min(scales) : std::ranges::max(scales);
  for (ResizedAxis& axis : resized) {
    axis.size = std::llround(scale * static_cast<double>(x.sizes().pin(x.size(axis.axis))));
    axis.scale = scale;
  }
  return resized;
}

Interpolation interpolation_of(Call& call) {
  return call.choice<Interpolation>("mode", {{"nearest", Interpolation::Nearest},
                                             {"linear", Interpolation::Linear},
                                             {"bilinear", Interpolation::Linear},
                                             {"cubic", Interpolation::Cubic},
                                             {"bicubic", Interpolation::Cubic}});
}

Value import_resize(Call& call) {
  const Value x = call.input(0);
  const ResizeMethod method{
      .interpolation = interpolation_of(call),
      .coordinates = call.choice<Coordinates>("coordinate_transformation_mode",
                                              {{"half_pixel", Coordinates::HalfPixel},
                                               {"half_pixel_symmetric", Coordinates::HalfPixelSymmetric},
                                               {"pytorch_half_pixel", Coordinates::PyTorchHalfPixel},
                                               {"tf_half_pixel_for_nn", Coordinates::TensorFlowHalfPixel},
                                               {"align_corners", Coordinates::AlignCorners},
                                               {"asymmetric", Coordinates::Asymmetric},
                                               {"tf_crop_and_resize", Coordinates::Cropped}}),
      .nearest = call.choice<Nearest>("nearest_mode", {{"round_prefer_floor", Nearest::HalfDown},
                                                       {"round_prefer_ceil", Nearest::HalfUp},
                                                       {"floor", Nearest::Floor},
                                                       {"ceil", Nearest::Ceil}}),
      .cubic_coefficient = call.real("cubic_coeff_a", -0.75F),
      .exclude_outside = call.flag("exclude_outside"),
      .antialias = call.flag("antialias"),
      .extrapolation = call.real("extrapolation_value", 0),
  };
  const auto common_scale = call.choice<std::optional<Reducer>>(
      "keep_aspect_ratio_policy",
      {{"stretch", std::nullopt}, {"not_larger", Reducer::Min}, {"not_smaller", Reducer::Max}});
  const std::vector<int> axes = normalize_axes(call.integers("axes", axis_range(0, x.rank())), x.rank());
  const auto is_given = [&](int input) {
    return call.optional_input(input) && product(call.input(input).shape()) != 0;
  };
  if (is_given(2) == is_given(3)) fail("exactly one of scales and sizes must be given");
  std::vector<ResizedAxis> resized = is_given(2) ? by_scales(x, axes, as_reals(call.input(2)))
                                                 : by_sizes(x, axes, as_sizes(call.input(3)), common_scale);
  if (method.coordinates == Coordinates::Cropped) {
    const Values bounds = split(call.input(1), 0, Shape(2 * axes.size(), 1));
    for (std::size_t i = 0; i < axes.size(); ++i)
      resized[i].crop = {reshape(bounds[i], {}), reshape(bounds[axes.size() + i], {})};
  }
  return resize(x, resized, method);
}

Value import_upsample(Call& call) {
  Value x = call.input(0);
  std::vector<double> scales;
  if (call.has("scales")) {
    for (const float scale : call.reals("scales")) scales.push_back(scale);
  } else {
    scales = as_reals(call.input(1));
  }
  const Interpolation interpolation = interpolation_of(call);
  for (const ResizedAxis& axis : by_scales(x, normalize_axes(axis_range(0, x.rank()), x.rank()), scales)) {
    // The old definition leaves rounding open; this is what ONNX Runtime does.
    x = resize(x, {axis}, {interpolation, Coordinates::Asymmetric, axis.scale < 1 ? Nearest::Ceil : Nearest::Floor});
  }
  return x;
}

Value import_grid_sample(Call& call) {
  const Sampling sampling{
      .interpolation = call.has("mode") ? interpolation_of(call) : Interpolation::Linear,
      .outside = call.choice<Outside>(
          "padding_mode", {{"zeros", Outside::Zero}, {"border", Outside::Edge}, {"reflection", Outside::Reflect}}),
      .align_corners = call.flag("align_corners"),
  };
  return grid_sample(call.input(0), call.input(1), sampling);
}

Value import_affine_grid(Call& call) {
  const Shape sizes = as_sizes(call.input(1));
  if (sizes.size() < 3) fail("expected the sizes [N, C, spatial…], got {}", call.graph().sizes().describe(sizes));
  return affine_grid(call.input(0), {sizes.begin() + 2, sizes.end()}, call.flag("align_corners"));
}

}  // namespace

const Operators kResizeOperators{
    {"AffineGrid", 20, 2, 2, import_affine_grid}, {"GridSample", 16, 2, 2, import_grid_sample},
    {"Resize", 10, 2, 2, import_upsample},        {"Resize", 11, 1, 4, import_resize},
    {"Upsample", 7, 1, 2, import_upsample},
};

}  // namespace fusile::onnx
