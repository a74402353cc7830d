#include "runtime/backend.h"

#include "support/element_count.h"

namespace fusile {

Array Backend::make_array(DType dtype, std::vector<i64> shape) const {
  const Memory memory = allocate(bytes_of(dtype, element_count(shape)));
  return Array::borrow(device(), memory.get(), dtype, std::move(shape), {}, memory);
}

}  // namespace fusile
