// How long a Fourier transform a device keeps on chip.
#pragma once

#include "target/target.h"

namespace fusile {

/// Of a row of complex points, with the padding that keeps threads in different banks. `part` is float32 or float64.
i64 bytes_on_chip(DType part, i64 length);

/// The most complex points of a transform that stays on chip: a power of two.
i64 longest_transform(DType part, const Target& target);

}  // namespace fusile
