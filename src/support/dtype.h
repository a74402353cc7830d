// What the compiler needs to know of an element type, beyond the public header.
#pragma once

#include <cstddef>
#include <cstdint>

#include "fusile/dtype.h"

namespace fusile {

enum class NumberKind : std::uint8_t { Bool, Signed, Unsigned, Float, Complex };

NumberKind kind_of(DType dtype);

inline bool is_float(DType dtype) { return kind_of(dtype) == NumberKind::Float; }
inline bool is_signed(DType dtype) { return kind_of(dtype) == NumberKind::Signed; }
inline bool is_integer(DType dtype) { return is_signed(dtype) || kind_of(dtype) == NumberKind::Unsigned; }
inline bool is_complex(DType dtype) { return kind_of(dtype) == NumberKind::Complex; }
inline bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
inline bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

/// Integers below 8 bits and floats below 16. Kernels see them as bytes, which `ops::unpack` turns into numbers.
bool is_packed(DType dtype);
inline bool is_computable(DType dtype) { return !is_complex(dtype) && !is_packed(dtype); }

/// The type in which arithmetic on `dtype` is done: float32 for the 16-bit floats.
inline DType arithmetic_type(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

/// The type of the real and the imaginary part of a complex type. Any other type stays.
inline DType part_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}
/// The narrowest complex type that holds the floats of type `part`.
inline DType complex_type(DType part) { return part == DType::Float64 ? DType::Complex128 : DType::Complex64; }

/// The bytes that `count` elements of an array take.
std::size_t bytes_of(DType dtype, std::int64_t count = 1);

}  // namespace fusile
