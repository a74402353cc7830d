#include "ops/activations.h"

#include <cmath>
#include <numbers>

namespace fusile::ops {
namespace {

template <typename Function>
Value rounded_once(Value x, const Function& function) {
  return cast(function(widen(x)), x.dtype());
}

}  // namespace

Value sigmoid(Value x) {
  return rounded_once(x, [](Value v) { return 1 / (1 + exp(-v)); });
}

Value silu(Value x, double alpha) {
  return rounded_once(x, [&](Value v) { return v * sigmoid(alpha == 1 ? v : v * alpha); });
}

Value gelu(Value x) {
  return rounded_once(x, [](Value v) {
    const Value gate = 1 + erf(v * (1 / std::numbers::sqrt2));
    return v * 0.5 * gate;
  });
}

Value gelu_tanh(Value x) {
  constexpr double kCubicCoefficient = 0.044715;
  // (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which does not cancel in the tail.
  const double scale = -2 * std::sqrt(2 / std::numbers::pi);
  return rounded_once(x,
                      [&](Value v) { return v / (1 + exp(v * (scale + (square(v) * (scale * kCubicCoefficient))))); });
}

Value softplus(Value x) {
  return rounded_once(x, [](Value v) {
    const Value tail = unary(Op::Log1p, exp(-abs(v)));
    return relu(v) + tail;
  });
}

Value mish(Value x) {
  return rounded_once(x, [](Value v) { return v * tanh(softplus(v)); });
}

Value elu(Value x, double alpha, double width) {
  return rounded_once(x, [&](Value v) {
    // An overflow in the side that is not chosen would make its gradient NaN.
    const Value negative = where(greater(v, 0), 0, v);
    const Value tail = alpha * unary(Op::Expm1, width == 1 ? negative : negative / width);
    return where(greater(v, 0), v, tail);
  });
}

Value hard_sigmoid(Value x, double slope, double offset) {
  return rounded_once(x, [&](Value v) { return clip((v * slope) + offset, 0, 1); });
}

}  // namespace fusile::ops
