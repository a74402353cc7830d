#include "frontend/tensor/arguments.h"

#include <algorithm>

#include "frontend/tensor/promotion.h"
#include "support/text.h"

namespace fusile::lazy {

Extents as_extents(Extents shape, std::string_view operation) {
  if (std::ranges::any_of(shape, [](i64 size) { return size < 0; })) {
    fail("{}: {} has a negative size", operation, shape_text(shape));
  }
  return shape;
}

i64 count_steps(i64 start, i64 stop, i64 step) {
  if (step > 0 ? start >= stop : start <= stop) return 0;
  const auto distance = [](i64 a, i64 b) { return static_cast<std::uint64_t>(std::max(a, b)) - std::min(a, b); };
  return static_cast<i64>(std::min<std::uint64_t>((distance(start, stop) - 1) / distance(0, step), kMaxSize)) + 1;
}

Tensor as_key(const Tensor& key, std::string_view operation) {
  if (!is_integer(key.dtype()) || key.ndim() != 0)
    fail("{}: a key is one integer, got {}", operation, key.impl()->type.text());
  return key;
}

Tensor as_fill(const Tensor& value, DType dtype) {
  if (is_complex(value.dtype()) && !is_complex(dtype)) fail("a complex number does not fit {}", name_of(dtype));
  const bool is_narrowed = dtype == DType::Bool || (is_float(value.dtype()) && is_integer(dtype));
  return is_narrowed ? astype(value, dtype) : convert(value, dtype);
}

}  // namespace fusile::lazy
