// Fourier transforms, and the windows and filters that go with them. The parts of a complex number lie along a last
// axis.
#include <numbers>

#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;

/// Its last axis has the real part alone, or both.
struct Signal {
  explicit Signal(Value x) {
    if (x.rank() < 2) fail("expected a signal and an axis for its parts, got {}", x.sizes().describe(x.shape()));
    is_real = x.sizes().is_equal(x.size(-1), 1);
    parts = is_real ? parts_of(squeeze(x, {-1})) : deinterleave(x);
  }

  bool is_real;
  Parts parts;
};

Value forward_transform(const Signal& signal, const Expr& n, i64 axis, bool is_onesided) {
  if (is_onesided && !signal.is_real) fail("only a real signal has a one-sided spectrum");
  return interleave(is_onesided ? rfft(signal.parts.real, n, axis) : fft(signal.parts, n, axis));
}

Value transform_along(Call& call, i64 given_axis) {
  const Value x = call.input(0);
  const Signal signal(x);
  const int axis = normalize_axis(given_axis, x.rank());
  if (axis == x.rank() - 1) fail("the last axis holds the parts of complex numbers, and cannot be transformed");
  const bool is_inverse = call.flag("inverse");
  const bool is_onesided = call.flag("onesided");
  const Expr whole = is_inverse && is_onesided ? 2 * (x.size(axis) - 1) : x.size(axis);
  const Expr n = call.optional_input(1) ? call.size_input(1) : whole;
  if (!is_inverse) return cast(forward_transform(signal, n, axis, is_onesided), x.dtype());
  return cast(is_onesided ? expand_dims(irfft(signal.parts, n, axis), {-1}) : interleave(ifft(signal.parts, n, axis)),
              x.dtype());
}

Value import_dft_17(Call& call) { return transform_along(call, call.integer("axis", 1)); }

Value import_dft_20(Call& call) {
  return transform_along(call, call.optional_input(2) ? call.graph().sizes().pin(call.size_input(2)) : -2);
}

Value import_stft(Call& call) {
  Graph& graph = call.graph();
  SizeEnv& sizes = graph.sizes();
  // PyTorch exports a real signal without an axis for its parts.
  const Value x = call.input(0).rank() == 2 ? expand_dims(call.input(0), {-1}) : call.input(0);
  if (x.rank() != 3) fail("expected a signal of [batch, length, parts], got {}", sizes.describe(x.shape()));
  const std::optional<Value> window = call.optional_input(2);
  const Expr step = call.size_input(1);
  const Expr length = call.optional_input(3) ? call.size_input(3) : window ? window->size(0) : x.size(1);
  if (window && !sizes.is_equal(window->shape(), {length})) {
    fail("the window is {}, but a frame has {} points", sizes.describe(window->shape()), sizes.describe(length));
  }
  if (!sizes.is_at_most(1, step) || !sizes.is_at_most(1, length) || !sizes.is_at_most(length, x.size(1))) {
    fail("frames of {} in steps of {} do not fit a signal of {}", sizes.describe(length), sizes.describe(step),
         sizes.describe(x.size(1)));
  }
  const Shape frames{floor_div(x.size(1) - length, step) + 1, length};
  const Value positions = (iota(graph, frames, 0) * from_size(graph, step)) + iota(graph, frames, 1);
  const auto framed = [&](Value part) {
    const Value cut = widen(take(part, positions, 1));
    return window ? cut * widen(*window) : cut;
  };
  Signal signal(x);
  signal.parts = signal.is_real ? parts_of(framed(signal.parts.real)) : each_part(signal.parts, framed);
  return cast(forward_transform(signal, length, -1, call.flag("onesided", true)), x.dtype());
}

DType output_type(Call& call) { return call.dtype("output_datatype", DType::Float32); }

/// a₀ - a₁ cos(φ) + a₂ cos(2φ), where φ makes one turn over the window.
Value cosine_window(Call& call, double a0, double a1, double a2 = 0) {
  Graph& graph = call.graph();
  const Expr size = call.size_input(0);
  const Value period = from_size(graph, call.flag("periodic", true) ? size : size - 1, DType::Float64);
  const Value angle = cast(iota(graph, {size}), DType::Float64) * (2 * std::numbers::pi) / period;
  const Value window = a0 - (a1 * unary(Op::Cos, angle));
  return cast(a2 == 0 ? window : window + (a2 * unary(Op::Cos, 2 * angle)), output_type(call));
}

Value import_hamming_29(Call& call) { return cosine_window(call, call.real("alpha", 0.54F), call.real("beta", 0.46F)); }

/// Triangles whose corners lie on whole bins.
Value import_mel_weights(Call& call) {
  constexpr double kCornerHertz = 700;
  Graph& graph = call.graph();
  const Expr bands = call.size_input(0);
  const Expr n = call.size_input(1);
  const auto real_size = [&](const Expr& size) { return from_size(graph, size, DType::Float64); };
  const auto count_to = [&](const Expr& size) { return cast(iota(graph, {size}), DType::Float64); };
  // The mel scale, but for a factor that cancels.
  const auto pitch = [&](int input) {
    return unary(Op::Log1p, cast(call.scalar_input(input), DType::Float64) / kCornerHertz);
  };
  const Value pitches = pitch(3) + (count_to(bands + 2) * ((pitch(4) - pitch(3)) / real_size(bands + 2)));
  const Value hertz = unary(Op::Expm1, pitches) * kCornerHertz;
  const Value corners = floor(hertz * real_size(n + 1) / cast(call.scalar_input(2), DType::Float64));
  const Value low = narrow(corners, 0, 0, bands);
  const Value peak = narrow(corners, 0, 1, bands);
  const Value high = narrow(corners, 0, 2, bands);
  const Value bin = expand_dims(count_to(floor_div(n, 2) + 1), {1});
  const Value slope = where(less(bin, peak), (bin - low) / (peak - low), (high - bin) / (high - peak));
  return cast(where(equal(bin, peak), 1, maximum(slope, 0)), output_type(call));
}

}  // namespace

const Operators kSignalOperators{
    {"BlackmanWindow", 17, 1, 1, [](Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
    {"DFT", 17, 1, 2, import_dft_17},
    {"DFT", 20, 1, 3, import_dft_20},
    {"HammingWindow", 17, 1, 1, [](Call& call) { return cosine_window(call, 25.0 / 46, 21.0 / 46); }},
    {"HammingWindow", 29, 1, 1, import_hamming_29},
    {"HannWindow", 17, 1, 1, [](Call& call) { return cosine_window(call, 0.5, 0.5); }},
    {"MelWeightMatrix", 17, 5, 5, import_mel_weights},
    {"STFT", 17, 2, 4, import_stft},
};

}  // namespace fusile::onnx
