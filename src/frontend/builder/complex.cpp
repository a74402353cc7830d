// The complex numbers and Fourier transforms of the public graph builder.
#include "frontend/builder/graph_builder.h"
#include "ops/elementwise.h"
#include "ops/fft.h"

namespace fusile {
namespace {

using In = const BuilderCall&;

Value complex_transform(std::string_view name, decltype(ops::fft)* apply, const Value& z, const std::optional<Size>& n,
                        i64 axis) {
  return BuilderCall::run(
      name, z, [&](In in) { return join_parts(apply(parts_of(in(z)), n ? in(*n) : in(z).size(axis), axis)); });
}

}  // namespace

Value complex(const Operand& real, const Operand& imaginary) {
  return BuilderCall::run("complex", real, imaginary, [&](In in) {
    const auto [x, y] = in.pair(real, imaginary);
    return ops::join_parts({x, y});
  });
}

Value polar(const Operand& magnitude, const Operand& angle) {
  return BuilderCall::run("polar", magnitude, angle, [&](In in) {
    const auto [radius, phase] = in.pair(magnitude, angle);
    return join_parts(ops::polar(radius, phase));
  });
}

Value real(const Value& z) {
  return BuilderCall::run("real", z, [&](In in) { return parts_of(in(z)).real; });
}

Value imag(const Value& z) {
  return BuilderCall::run("imag", z, [&](In in) { return parts_of(in(z)).imag; });
}

Value conj(const Value& z) {
  if (!is_complex(z.dtype())) return z;
  return BuilderCall::run("conj", z, [&](In in) { return join_parts(conjugate(parts_of(in(z)))); });
}

Value angle(const Value& z) {
  return BuilderCall::run("angle", z, [&](In in) {
    if (!is_float(part_type(z.dtype()))) fail("expected floats or complex numbers, got {}", name_of(z.dtype()));
    return cast(ops::angle(parts_of(widen(in(z)))), part_type(z.dtype()));
  });
}

Value as_real(const Value& z) {
  return BuilderCall::run("as_real", z, [&](In in) {
    if (!is_complex(z.dtype())) fail("expected complex numbers, got {}", name_of(z.dtype()));
    return interleave(parts_of(in(z)));
  });
}

Value as_complex(const Value& pairs) {
  return BuilderCall::run("as_complex", pairs, [&](In in) { return join_parts(deinterleave(in(pairs))); });
}

Value fft(const Value& z, const std::optional<Size>& n, i64 axis) {
  return complex_transform("fft", ops::fft, z, n, axis);
}

Value ifft(const Value& z, const std::optional<Size>& n, i64 axis) {
  return complex_transform("ifft", ops::ifft, z, n, axis);
}

Value rfft(const Value& x, const std::optional<Size>& n, i64 axis) {
  return BuilderCall::run("rfft", x, [&](In in) {
    if (is_complex(x.dtype())) fail("expected a real signal, got {}", name_of(x.dtype()));
    return join_parts(ops::rfft(in(x), n ? in(*n) : in(x).size(axis), axis));
  });
}

Value irfft(const Value& z, const std::optional<Size>& n, i64 axis) {
  return BuilderCall::run(
      "irfft", z, [&](In in) { return ops::irfft(parts_of(in(z)), n ? in(*n) : 2 * (in(z).size(axis) - 1), axis); });
}

}  // namespace fusile
