#include "runtime/backend.h"

namespace fusile {

Array Backend::make_array(DType dtype, std::vector<i64> shape) const {
  i64 elements = 1;
  for (const i64 size : shape) elements = checked_multiply(elements, size);
  const Memory memory = allocate(bytes_of(dtype, elements));
  return Array::borrow(device(), memory.get(), dtype, std::move(shape), {}, memory);
}

}  // namespace fusile
