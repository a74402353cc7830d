#pragma once

#include <cstdint>
#include <string_view>

#include "fusile/error.h"

namespace fusile {

enum class DType : std::uint8_t {
  Bool,
  Int2,
  Int4,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt2,
  UInt4,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float4E2M1,
  Float6E2M3,
  Float6E3M2,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  Float8E8M0,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};

/// NumPy's name for the type, such as "float32".
FUSILE_API std::string_view name_of(DType dtype);

/// The inverse of `name_of`; throws for an unknown name.
FUSILE_API DType dtype_named(std::string_view name);

/// The bits of one element; a bool has 8. In an `Array`, one with fewer takes the low bits of a byte of its own.
FUSILE_API int bits_of(DType dtype);

}  // namespace fusile
