#include "fusile/array.h"

#include <utility>

#include "support/arithmetic.h"
#include "support/dtype.h"
#include "support/element_count.h"
#include "support/memory.h"
#include "support/text.h"

namespace fusile {
namespace {

/// The stride along an axis of one element means nothing.
bool is_row_major(const std::vector<i64>& shape, std::span<const i64> strides) {
  i64 expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

}  // namespace

i64 element_count(const std::vector<i64>& shape) {
  i64 count = 1;
  for (const i64 size : shape) {
    if (size < 0) fail("an array cannot have the shape {}", shape_text(shape));
    count = checked_multiply(count, size);
  }
  return count;
}

std::string name_of(Device device) {
  if (device.is_host()) return "cpu";
  return fmt::format("{}:{}", device.kind == Device::Kind::Cuda ? "cuda" : "webgpu", device.ordinal);
}

Array::Array(std::shared_ptr<void> data, DType dtype, std::vector<i64> shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(std::move(data)) {}

Array::Array(DType dtype, std::vector<i64> shape) : Array(nullptr, dtype, std::move(shape)) {
  data_ = allocate_host(bytes());
}

Array Array::borrow(const void* data, DType dtype, std::vector<i64> shape, const std::shared_ptr<const void>& owner) {
  return borrow(Device{}, data, dtype, std::move(shape), {}, owner);
}

Array Array::borrow(Device device, const void* data, DType dtype, std::vector<i64> shape, std::span<const i64> strides,
                    const std::shared_ptr<const void>& owner) {
  Array array({owner, const_cast<void*>(data)}, dtype, std::move(shape));
  if (data == nullptr && array.size() != 0) fail("an array of shape {} has no data", shape_text(array.shape()));
  if (!strides.empty() && strides.size() != array.shape().size()) {
    fail("an array of shape {} cannot have {} strides", shape_text(array.shape()), strides.size());
  }
  if (!strides.empty() && array.size() != 0 && !is_row_major(array.shape(), strides)) {
    if (device.is_host()) fail("an array in host memory must be dense and row-major");
    array.strides_.assign(strides.begin(), strides.end());
  }
  array.device_ = device;
  return array;
}

std::size_t Array::bytes() const { return bytes_of(dtype_, size_); }

}  // namespace fusile
