// Softmax and the norms. All compute in float32 for the 16-bit floats, and take a variance in two passes.
#pragma once

#include <optional>

#include "ops/value.h"

namespace fusile::ops {

Value softmax(Value x, const Axes& axes);
Value log_softmax(Value x, const Axes& axes);
/// Keeps the digits of a result near zero, which ONNX asks for and PyTorch does not. It takes a second sum.
Value precise_log_softmax(Value x, const Axes& axes);

/// In the type that arithmetic on the operand is done in. The statistics keep the reduced axes.
struct Moments {
  Value mean;
  Value centred;
  Value variance;
};

Moments moments(Value x, const Axes& axes);

/// Applied to the normalised values.
struct Affine {
  std::optional<Value> scale;
  std::optional<Value> bias;
};

/// The scale and the bias broadcast to `x`.
Value layer_norm(Value x, const Axes& axes, const Affine& affine, double epsilon);
Value rms_norm(Value x, const Axes& axes, const Affine& affine, double epsilon);

/// `x` is [N, C, spatial…], and the scale, the bias and given statistics are [C].
Value group_norm(Value x, i64 groups, const Affine& affine, double epsilon);
Value instance_norm(Value x, const Affine& affine, double epsilon);
Value batch_norm(Value x, Value mean, Value variance, const Affine& affine, double epsilon);

}  // namespace fusile::ops
