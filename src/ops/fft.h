// Discrete Fourier transforms along one axis, as in NumPy: the input is cropped or padded with zeros to fit the length
// `n` of the signal, and an inverse divides by `n`. Results are float32 or float64.
#pragma once

#include "ops/complex.h"

namespace fusile::ops {

Parts fft(Parts z, const Expr& n, i64 axis);
Parts ifft(Parts z, const Expr& n, i64 axis);
/// The first `n / 2 + 1` bins.
Parts rfft(Value x, const Expr& n, i64 axis);
Value irfft(Parts z, const Expr& n, i64 axis);

/// The primitive itself. `length` is that of the result's transformed axis.
Value emit_fft(FftKind kind, const std::vector<Value>& parts, const Expr& length);

}  // namespace fusile::ops
