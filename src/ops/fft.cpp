#include "ops/fft.h"

#include "ops/elementwise.h"
#include "ops/views.h"

namespace fusile::ops {
namespace {

/// With `axis` last, and `length` elements along it.
Value as_rows(Value x, const Expr& length, i64 axis) {
  if (!is_float(x.dtype())) fail("a Fourier transform takes floats, not {}", name_of(x.dtype()));
  x = move_axis(widen(x), axis, -1);
  return narrow(pad(x, {{0, max(length - x.size(-1), 0)}}, scalar_like(x, 0)), -1, 0, length);
}

void require_points(SizeEnv& sizes, const Expr& n) {
  if (!sizes.may_be_at_most(1, n)) fail("a Fourier transform needs at least one point, got {}", sizes.describe(n));
}

Value divided(Value x, const Expr& n) { return x * (1 / from_size(*x.graph, n, x.dtype())); }

Parts along(i64 axis, Value pairs) {
  return each_part(deinterleave(pairs), [&](Value part) { return move_axis(part, -1, axis); });
}

Parts complex_transform(FftKind kind, Parts z, const Expr& n, i64 axis) {
  require_points(z.real.sizes(), n);
  return along(axis, emit_fft(kind, {as_rows(z.real, n, axis), as_rows(z.imag, n, axis)}, n));
}

}  // namespace

Value emit_fft(FftKind kind, const std::vector<Value>& parts, const Expr& length) {
  Node node{.op = Op::Fft, .attributes = kind, .type = {.shape = parts.front().shape()}};
  for (const Value part : parts) node.operands.push_back(part.id);
  node.type.shape.back() = length;
  if (kind != FftKind::ToReal) node.type.shape.emplace_back(2);
  return emit(*parts.front().graph, std::move(node));
}

Parts fft(Parts z, const Expr& n, i64 axis) { return complex_transform(FftKind::Forward, z, n, axis); }

Parts ifft(Parts z, const Expr& n, i64 axis) {
  return each_part(complex_transform(FftKind::Inverse, z, n, axis), [&](Value part) { return divided(part, n); });
}

Parts rfft(Value x, const Expr& n, i64 axis) {
  require_points(x.sizes(), n);
  return along(axis, emit_fft(FftKind::FromReal, {as_rows(x, n, axis)}, floor_div(n, 2) + 1));
}

Value irfft(Parts z, const Expr& n, i64 axis) {
  require_points(z.real.sizes(), n);
  const Expr bins = floor_div(n, 2) + 1;
  const Value signal = emit_fft(FftKind::ToReal, {as_rows(z.real, bins, axis), as_rows(z.imag, bins, axis)}, n);
  return divided(move_axis(signal, -1, axis), n);
}

}  // namespace fusile::ops
