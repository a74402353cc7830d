// Convolutions and pooling.

#include "frontend/onnx/operators.h"
#include "ops/ops.h"
#include "ops/patches.h"

namespace fusile::onnx {
namespace {

using namespace ops;

enum class AutoPad : std::uint8_t { NotSet, Valid, SameUpper, SameLower };

AutoPad auto_pad_of(Call& call) {
  if (call.text("auto_pad", "").empty()) return AutoPad::NotSet;
  return call.choice<AutoPad>("auto_pad", {{"NOTSET", AutoPad::NotSet},
                                           {"VALID", AutoPad::Valid},
                                           {"SAME_UPPER", AutoPad::SameUpper},
                                           {"SAME_LOWER", AutoPad::SameLower}});
}

bool keeps_size(AutoPad mode) { return mode == AutoPad::SameUpper || mode == AutoPad::SameLower; }

Axes spatial_axes(Value x) {
  if (x.rank() < 3) fail("expected [N, C, spatial…], got {}", x.sizes().describe(x.shape()));
  return axis_range(2, x.rank());
}

/// A list of `count` numbers, none below `least`, which is also their default.
std::vector<i64> per_axis(Call& call, std::string_view name, std::size_t count, i64 least) {
  std::vector<i64> values = call.integers(name, std::vector<i64>());
  if (values.empty()) values.assign(count, least);
  if (values.size() != count) fail("expected {} values in \"{}\", got {}", count, name, values.size());
  for (const i64 value : values) {
    if (value < least || value > kMaxSize) fail("\"{}\" cannot hold {}", name, value);
  }
  return values;
}

/// With the explicit pads only.
std::vector<WindowAxis> declared_window(Call& call, const Shape& sizes) {
  const std::size_t count = sizes.size();
  const std::vector<i64> strides = per_axis(call, "strides", count, 1);
  const std::vector<i64> dilations = per_axis(call, "dilations", count, 1);
  const std::vector<i64> pads = per_axis(call, "pads", 2 * count, 0);
  const bool is_explicit = auto_pad_of(call) == AutoPad::NotSet;
  std::vector<WindowAxis> window;
  window.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    window.push_back(
        {sizes[i], strides[i], dilations[i], is_explicit ? ops::Padding{pads[i], pads[count + i]} : ops::Padding{}});
  }
  return window;
}

/// Shares `total` between the two ends; a negative total goes to the far one.
ops::Padding share(const Expr& total, AutoPad mode) {
  const Expr low = mode == AutoPad::SameUpper ? floor_div(max(total, 0), 2) : ceil_div(max(total, 0), 2);
  return {low, total - low};
}

std::vector<WindowAxis> sliding_window(Call& call, const Shape& sizes) {
  std::vector<WindowAxis> window = declared_window(call, sizes);
  const AutoPad mode = auto_pad_of(call);
  for (i64 i = 0; i < std::ssize(window) && keeps_size(mode); ++i) {
    const Expr size = call.input(0).size(i + 2);
    const Expr last_start = floor_div(size - 1, window[i].stride) * window[i].stride;
    window[i].padding = share(max(last_start + window[i].span() - size, 0), mode);
  }
  return window;
}

Shape kernel_of(Call& call, Value weights) {
  SizeEnv& sizes = weights.sizes();
  if (weights.rank() != call.input(0).rank()) {
    fail("the input {} and the weights {} differ in rank", sizes.describe(call.input(0).shape()),
         sizes.describe(weights.shape()));
  }
  Shape kernel;
  for (const i64 axis : spatial_axes(weights)) kernel.push_back(weights.size(axis));
  const std::vector<i64> listed = call.integers("kernel_shape", std::vector<i64>());
  const Shape declared(listed.begin(), listed.end());
  if (!declared.empty() && !sizes.is_equal(declared, kernel)) {
    fail("kernel_shape {} does not match the weights {}", sizes.describe(declared), sizes.describe(weights.shape()));
  }
  return kernel;
}

Value add_bias(std::optional<Value> bias, Value y) {
  if (!bias) return y;
  if (!y.sizes().is_equal(bias->shape(), Shape{y.size(1)})) {
    fail("expected a bias of shape [{}], got {}", y.sizes().describe(y.size(1)), y.sizes().describe(bias->shape()));
  }
  return y + align_at(*bias, 1, y.rank());
}

Value import_deform_conv(Call& call) {
  const std::vector<WindowAxis> window = declared_window(call, kernel_of(call, call.input(1)));
  const Deformation deformation{call.input(2), call.optional_input(4), call.integer("offset_group", 1)};
  return add_bias(call.optional_input(3),
                  deformable_convolution(call.input(0), call.input(1), window, call.integer("group", 1), deformation));
}

Value import_col2im(Call& call) {
  const Shape sizes = as_sizes(call.input(1));
  const Shape block = as_sizes(call.input(2));
  if (sizes.size() != block.size()) fail("the image has {} axes, and a block {}", sizes.size(), block.size());
  return fold_patches(call.input(0), sizes, declared_window(call, block));
}

Value import_conv_transpose(Call& call) {
  const Value x = call.input(0);
  std::vector<WindowAxis> window = declared_window(call, kernel_of(call, call.input(1)));
  const AutoPad mode = auto_pad_of(call);
  const std::vector<i64> extra = per_axis(call, "output_padding", window.size(), 0);
  std::vector<i64> wanted = call.integers("output_shape", std::vector<i64>());
  if (wanted.size() == window.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != window.size()) {
    fail("expected {} values in \"output_shape\", got {}", window.size(), wanted.size());
  }
  for (i64 i = 0; i < std::ssize(window); ++i) {
    WindowAxis& axis = window[i];
    if (!wanted.empty() || keeps_size(mode)) {
      const Expr full = ((x.size(i + 2) - 1) * axis.stride) + axis.span() + extra[i];
      axis.padding = share(full - (wanted.empty() ? x.size(i + 2) * axis.stride : wanted[i]), mode);
    }
    axis.padding.high = axis.padding.high - extra[i];
  }
  return add_bias(call.optional_input(2), transposed_convolution(x, call.input(1), window, call.integer("group", 1)));
}

std::vector<WindowAxis> pooling_window(Call& call) {
  if (call.integers("kernel_shape").empty()) fail("\"kernel_shape\" is empty");
  const std::vector<i64> kernel = per_axis(call, "kernel_shape", spatial_axes(call.input(0)).size(), 1);
  std::vector<WindowAxis> window = sliding_window(call, Shape(kernel.begin(), kernel.end()));
  const bool ceil_mode = call.flag("ceil_mode") && !keeps_size(auto_pad_of(call));
  for (WindowAxis& axis : window) axis.ceil_mode = ceil_mode;
  return window;
}

Values import_max_pool(Call& call) {
  const bool column_major = call.flag("storage_order");
  const std::vector<WindowAxis> window = pooling_window(call);
  const Value y = pool(call.input(0), Reducer::Max, window);
  return call.is_output_used(1) ? Values{y, max_pool_positions(call.input(0), window, column_major)} : Values{y};
}

Value import_max_unpool(Call& call) {
  const Value x = call.input(0);
  const std::vector<WindowAxis> window = pooling_window(call);
  Shape shape = x.shape();
  for (std::size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    shape[i + 2] = ((shape[i + 2] - 1) * axis.stride) + axis.size - axis.padding.low - axis.padding.high;
  }
  if (const auto given = call.optional_input(2)) shape = as_sizes(*given);
  return reshape(put(broadcast_to(scalar_like(x, 0), {product(shape)}), call.input(1), x, 0), shape);
}

Value import_average_pool(Call& call) {
  return average_pool(call.input(0), pooling_window(call), call.flag("count_include_pad"));
}

template <typename Sum>
Value lp_norm(Call& call, const Sum& add_up) {
  const i64 order = call.integer("p", 2);
  if (order < 1) fail("p must be positive, got {}", order);
  const Value x = abs(widen(call.input(0)));
  const Value total = add_up(power(x, scalar_like(x, static_cast<double>(order))));
  const Value root = order == 2 ? sqrt(total) : power(total, scalar_like(x, 1 / static_cast<double>(order)));
  return cast(root, call.input(0).dtype());
}

Value import_lp_pool(Call& call) {
  return lp_norm(call, [&](Value powers) { return pool(powers, Reducer::Sum, pooling_window(call)); });
}

Value import_global_lp_pool(Call& call) {
  return lp_norm(call, [](Value powers) { return sum(powers, spatial_axes(powers)); });
}

}  // namespace

Value convolve(Call& call, Value x, Value weights) {
  const std::vector<WindowAxis> window = sliding_window(call, kernel_of(call, weights));
  return convolution(x, weights, window, call.integer("group", 1));
}

Value import_conv(Call& call) { return add_bias(call.optional_input(2), convolve(call, call.input(0), call.input(1))); }

const Operators kWindowOperators{
    {"AveragePool", 1, 1, 1, import_average_pool},
    {"Col2Im", 18, 3, 3, import_col2im},
    {"Conv", 1, 2, 3, import_conv},
    {"ConvTranspose", 1, 2, 3, import_conv_transpose},
    {"DeformConv", 19, 3, 5, import_deform_conv},
    {"GlobalAveragePool", 1, 1, 1, [](Call& call) { return mean(call.input(0), spatial_axes(call.input(0))); }},
    {"GlobalLpPool", 2, 1, 1, import_global_lp_pool},
    {"GlobalMaxPool", 1, 1, 1,
     [](Call& call) { return reduce(call.input(0), Reducer::Max, spatial_axes(call.input(0))); }},
    {"LpPool", 2, 1, 1, import_lp_pool},
    {"MaxPool", 1, 1, 1, import_max_pool},
    {"MaxUnpool", 9, 2, 3, import_max_unpool},
};

}  // namespace fusile::onnx
