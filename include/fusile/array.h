#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "fusile/dtype.h"

namespace fusile {

/// A dense, row-major array in host memory. Copies share the elements.
class FUSILE_API Array {
 public:
  /// Allocates the elements and leaves them uninitialised.
  Array(DType dtype, std::vector<std::int64_t> shape);

  /// Refers to the caller's elements, which need no alignment. They must outlive every copy of the array, unless
  /// `owner` keeps them alive.
  static Array borrow(const void* data, DType dtype, std::vector<std::int64_t> shape,
                      const std::shared_ptr<const void>& owner = nullptr);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] void* data() const { return data_.get(); }

 private:
  Array(std::shared_ptr<void> data, DType dtype, std::vector<std::int64_t> shape);

  DType dtype_;
  std::vector<std::int64_t> shape_;
  std::int64_t size_;
  std::shared_ptr<void> data_;
};

using NamedArrays = std::map<std::string, Array, std::less<>>;

}  // namespace fusile
