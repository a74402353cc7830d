// Random numbers. Each is a hash of a key and of its position, so it is elementwise work and the same on every device.
#pragma once

#include "ops/value.h"

namespace fusile::ops {

/// A uint64 key that is unrelated to those for any other two integers.
Value derive_key(Value key, Value number);

/// The same for one integer.
Value key_from(Value seed);

/// In [0, 1). The key is a uint64 scalar.
Value uniform(Value key, const Shape& shape, DType dtype);
/// With the mean 0 and the variance 1.
Value normal(Value key, const Shape& shape, DType dtype);
/// Its parts are scalars.
struct Dropout {
  /// The probability, a float32, with which an element is zeroed.
  Value rate;
  /// For the others, in the type that arithmetic on them is done in.
  Value factor;
  Value key;
};

Value dropout(Value x, const Dropout& how);

/// int64 [rows, count]: columns, drawn with the probabilities that the softmax of each row gives.
Value categorical(Value key, Value logits, const Expr& count);

}  // namespace fusile::ops
