#include "fusile/array.h"

#include <utility>

#include "support/arithmetic.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/text.h"

namespace fusile {
namespace {

i64 element_count(const std::vector<i64>& shape) {
  i64 count = 1;
  for (const i64 size : shape) {
    if (size < 0) fail("an array cannot have the shape {}", shape_text(shape));
    count = checked_multiply(count, size);
  }
  return count;
}

}  // namespace

Array::Array(std::shared_ptr<void> data, DType dtype, std::vector<i64> shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(std::move(data)) {}

Array::Array(DType dtype, std::vector<i64> shape) : Array(nullptr, dtype, std::move(shape)) {
  data_ = allocate_host(bytes());
}

Array Array::borrow(const void* data, DType dtype, std::vector<i64> shape, const std::shared_ptr<const void>& owner) {
  Array array({owner, const_cast<void*>(data)}, dtype, std::move(shape));
  if (data == nullptr && array.size() != 0) fail("an array of shape {} has no data", shape_text(array.shape()));
  return array;
}

std::size_t Array::bytes() const { return bytes_of(dtype_, size_); }

}  // namespace fusile
