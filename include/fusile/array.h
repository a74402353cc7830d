#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fusile/dtype.h"

namespace fusile {

/// Where an array's elements lie.
struct Device {
  enum class Kind : std::uint8_t { Host, Cuda, WebGpu };

  Kind kind = Kind::Host;
  int ordinal = 0;

  bool operator==(const Device&) const = default;
  [[nodiscard]] bool is_host() const { return kind == Kind::Host; }
};

/// As `Options::device` takes it: "cpu", "cuda:N" or "webgpu:N".
FUSILE_API std::string name_of(Device device);

/// Elements in the memory of the host or of a GPU. Copies share them. Only an array that is borrowed from a GPU can be
/// other than dense and row-major.
class FUSILE_API Array {
 public:
  /// Allocates the elements on the host, and leaves them uninitialised.
  Array(DType dtype, std::vector<std::int64_t> shape);

  /// Refers to the caller's elements, which need no alignment. They must outlive every copy of the array, unless
  /// `owner` keeps them alive.
  static Array borrow(const void* data, DType dtype, std::vector<std::int64_t> shape,
                      const std::shared_ptr<const void>& owner = nullptr);
  /// The same on any device. `strides` count elements; without them the array is row-major.
  static Array borrow(Device device, const void* data, DType dtype, std::vector<std::int64_t> shape,
                      std::span<const std::int64_t> strides = {}, const std::shared_ptr<const void>& owner = nullptr);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::size_t bytes() const;
  /// On WebGPU it is a handle that only Fusile can use.
  [[nodiscard]] void* data() const { return data_.get(); }
  [[nodiscard]] Device device() const { return device_; }
  /// Empty if the array is dense and row-major.
  [[nodiscard]] const std::vector<std::int64_t>& strides() const { return strides_; }

 private:
  Array(std::shared_ptr<void> data, DType dtype, std::vector<std::int64_t> shape);

  DType dtype_;
  Device device_;
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  std::int64_t size_;
  std::shared_ptr<void> data_;
};

/// The array itself if it is on the host; else a copy, made after the work on its GPU's default stream.
FUSILE_API Array to_host(const Array& array);

using NamedArrays = std::map<std::string, Array, std::less<>>;

}  // namespace fusile
