#pragma once

#include <memory>

#include "fusile/array.h"
#include "support/dtype.h"

namespace fusile {

/// The same memory of a dense complex array as reals, with a further axis of two. Any other array stays.
inline Array as_pairs(const Array& array) {
  if (!is_complex(array.dtype())) return array;
  std::vector<std::int64_t> shape = array.shape();
  shape.push_back(2);
  return Array::borrow(array.device(), array.data(), part_type(array.dtype()), std::move(shape), {},
                       std::make_shared<const Array>(array));
}

}  // namespace fusile
