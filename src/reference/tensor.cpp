#include "reference/tensor.h"

#include <cstring>

#include "support/dtype.h"
#include "support/scalar.h"

namespace fusile::reference {

i64 count_of(std::span<const i64> shape) {
  i64 count = 1;
  for (const i64 size : shape) count = checked_multiply(count, size);
  return count;
}

Tensor::Tensor(DType dtype, Extents shape) : dtype(dtype), shape(std::move(shape)) {
  if (is_float(dtype)) elements = std::vector<double>();
  std::visit([&](auto& values) { values.resize(count_of(this->shape)); }, elements);
}

Tensor::Tensor(const Array& array) : Tensor(array.dtype(), array.shape()) {
  if (dtype == DType::Float32) {  // Most weights are; this spares them a call for each element.
    const auto* stored = static_cast<const std::byte*>(array.data());
    for (double& value : as<double>()) {
      float narrow = 0;
      std::memcpy(&narrow, stored, sizeof narrow);
      value = narrow;
      stored += sizeof narrow;
    }
    return;
  }
  std::visit(
      [&]<typename T>(std::vector<T>& values) {
        for (i64 i = 0; i < array.size(); ++i) values[i] = std::get<T>(read_element(array, i));
      },
      elements);
}

Array Tensor::to_array() const {
  Array array(dtype, shape);
  std::visit(
      [&](const auto& values) {
        for (i64 i = 0; i < array.size(); ++i) write_element(array, i, values[i]);
      },
      elements);
  return array;
}

void Tensor::round_to_type() {
  if (bits_of(dtype) == 64) return;
  std::visit(
      [&]<typename T>(std::vector<T>& values) {
        for (T& value : values) value = std::get<T>(round_to(dtype, value));
      },
      elements);
}

Addressing row_major(const Extents& shape) {
  Addressing addressing{.strides = Extents(shape.size(), 1)};
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    addressing.strides[axis - 2] = checked_multiply(addressing.strides[axis - 1], shape[axis - 1]);
  }
  return addressing;
}

namespace {

void copy(Tensor& target, const Addressing& to, const Tensor& source, const Addressing& from, const Extents& shape) {
  std::visit(
      [&]<typename T>(std::vector<T>& written) {
        const std::vector<T>& read = source.as<T>();
        walk(shape, to, from, [&](i64 t, i64 s) { written[t] = read[s]; });
      },
      target.elements);
}

}  // namespace

Tensor read_strided(const Tensor& source, const Addressing& from, const Extents& shape) {
  Tensor result(source.dtype, shape);
  copy(result, row_major(shape), source, from, shape);
  return result;
}

void write_strided(Tensor& target, const Addressing& to, const Tensor& source) {
  copy(target, to, source, row_major(source.shape), source.shape);
}

}  // namespace fusile::reference
