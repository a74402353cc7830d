// ONNX has no atan2, so exporters spell the phase of a spectrum as Atan(imag / real), and add ±π by the sign of `imag`.
// That formula has no answer at the origin and the wrong one on the negative real axis. Models rely on ONNX Runtime's
// rounding errors to keep a bin off both, whereas Fusile's transforms give exact zeros. So where the operands come from
// a Fourier transform, and only there, an exact zero counts as it does in atan2.
#pragma once

#include "ops/value.h"

namespace fusile::onnx {

/// ONNX's Div. Of two parts of a spectrum, 0 / 0 is 0.
ops::Value quotient(ops::Value dividend, ops::Value divisor);

/// ONNX's Where. If it chooses the half of the plane for the phase of a spectrum, the real axis is in the upper one.
ops::Value selection(ops::Value condition, ops::Value if_true, ops::Value if_false);

}  // namespace fusile::onnx
