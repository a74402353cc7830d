// The block formats of GGUF files.
#pragma once

#include <string_view>

#include "ops/value.h"

namespace fusile::ops {

/// float32 of the given shape, from a vector of uint8 in a format such as "gguf:q4_0".
Value dequantize_gguf(Value bytes, std::string_view format, const Shape& shape);

}  // namespace fusile::ops
