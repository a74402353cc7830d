// Lazy tensors, with NumPy's names, broadcasting and promotion. docs/tensors.md has the details.
//
// An operation checks its shapes and returns at once. What is queued runs, fused, when a value is read.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "fusile/graph.h"
#include "fusile/sparse.h"

namespace fusile {

/// "cpu", "cuda[:N]", "webgpu[:N]" or "auto". A tensor without a device joins that of the tensors beside it.
using Placing = std::optional<std::string>;

/// A value that never changes. Copies are cheap, and any thread may use them.
class FUSILE_API Tensor {
 public:
  class Impl;
  explicit Tensor(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  // A number takes the type of the tensor beside it, unless that is of a lesser kind.
  Tensor(double number);
  Tensor(std::int64_t number);
  template <std::integral Integer>
  Tensor(Integer number)
      : Tensor(std::same_as<Integer, bool> ? truth(number != 0) : Tensor(static_cast<std::int64_t>(number))) {}

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] const Extents& shape() const;
  [[nodiscard]] std::int64_t ndim() const { return std::ssize(shape()); }
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] Device device() const;

  /// Runs what is queued, and returns the elements on the tensor's device. They must not be written. Within
  /// `grad` or `jvp`, a tensor that has a derivative is refused: read `stop_gradient` of it.
  [[nodiscard]] Array array() const;
  /// The one real element.
  [[nodiscard]] double item() const;

  [[nodiscard]] const std::shared_ptr<Impl>& impl() const { return impl_; }

 private:
  static Tensor truth(bool value);

  std::shared_ptr<Impl> impl_;
};

using Tensors = std::vector<Tensor>;

/// Copies the array.
FUSILE_API Tensor tensor(const Array& array, const Placing& device = {});
FUSILE_API Tensor to_device(const Tensor& x, const std::string& device);

/// Runs what is queued for these tensors, and for all that share work with them.
FUSILE_API void evaluate(const Tensors& tensors);
/// The kernels that `evaluate` would launch for these tensors. It runs only what must come before them.
FUSILE_API Report explain(const Tensors& tensors, const ExplainOptions& options = {});
/// For all tensors of the process.
FUSILE_API Stats tensor_stats();

// A function for each row of the table that tensors share. The others follow.
#define FUSILE_GRAPH_OPERATOR(...)
#define FUSILE_OPERATOR(name, promotion, role, ...) FUSILE_API Tensor name(FUSILE_EACH(FUSILE_ON_TENSORS, __VA_ARGS__));
#include "fusile/operators.def"

// Creation.

FUSILE_API Tensor full(const Extents& shape, const Tensor& fill, std::optional<DType> dtype = {},
                       const Placing& device = {});
inline Tensor zeros(const Extents& shape, DType dtype = DType::Float64, const Placing& device = {}) {
  return full(shape, 0, dtype, device);
}
inline Tensor ones(const Extents& shape, DType dtype = DType::Float64, const Placing& device = {}) {
  return full(shape, 1, dtype, device);
}
FUSILE_API Tensor full_like(const Tensor& like, const Tensor& fill, std::optional<DType> dtype = {});
inline Tensor zeros_like(const Tensor& like) { return full_like(like, 0); }
inline Tensor ones_like(const Tensor& like) { return full_like(like, 1); }
FUSILE_API Tensor arange(std::int64_t start, std::int64_t stop, std::int64_t step = 1, DType dtype = DType::Int64,
                         const Placing& device = {});
FUSILE_API Tensor linspace(double start, double stop, std::int64_t count, bool endpoint = true,
                           DType dtype = DType::Float64, const Placing& device = {});
FUSILE_API Tensor eye(std::int64_t rows, std::int64_t columns, std::int64_t diagonal = 0, DType dtype = DType::Float64,
                      const Placing& device = {});

// Random numbers are a function of `key`, one integer, and are the same on every device.

FUSILE_API Tensor uniform(const Tensor& key, const Extents& shape, double low = 0, double high = 1,
                          DType dtype = DType::Float32, const Placing& device = {});
FUSILE_API Tensor normal(const Tensor& key, const Extents& shape, double mean = 0, double deviation = 1,
                         DType dtype = DType::Float32, const Placing& device = {});

// Elementwise.

FUSILE_API Tensor astype(const Tensor& x, DType dtype);
FUSILE_API Tensor operator-(const Tensor& x);
FUSILE_API Tensor operator~(const Tensor& x);
FUSILE_API Tensor abs(const Tensor& x);
FUSILE_API Tensor relu(const Tensor& x);
FUSILE_API Tensor round(const Tensor& x, std::int64_t decimals = 0);
FUSILE_API Tensor square(const Tensor& x);
FUSILE_API Tensor isnan(const Tensor& x);
FUSILE_API Tensor isfinite(const Tensor& x);
FUSILE_API Tensor real(const Tensor& z);
FUSILE_API Tensor imag(const Tensor& z);
FUSILE_API Tensor conj(const Tensor& z);
FUSILE_API Tensor angle(const Tensor& z);
FUSILE_API Tensor complex(const Tensor& real, const Tensor& imaginary);

FUSILE_API Tensor operator+(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator-(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator*(const Tensor& a, const Tensor& b);
/// Integers give floats.
FUSILE_API Tensor operator/(const Tensor& a, const Tensor& b);
/// Takes the divisor's sign.
FUSILE_API Tensor operator%(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator&(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator|(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator^(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator<<(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator>>(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator==(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator!=(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator<(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator<=(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator>(const Tensor& a, const Tensor& b);
FUSILE_API Tensor operator>=(const Tensor& a, const Tensor& b);
FUSILE_API Tensor floor_divide(const Tensor& a, const Tensor& b);
FUSILE_API Tensor pow(const Tensor& a, const Tensor& b);
FUSILE_API Tensor minimum(const Tensor& a, const Tensor& b);
FUSILE_API Tensor maximum(const Tensor& a, const Tensor& b);
FUSILE_API Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);
FUSILE_API Tensor clip(const Tensor& x, const std::optional<Tensor>& low, const std::optional<Tensor>& high);

// Shapes.

/// The amounts before and after each of the last axes.
using PadWidths = std::vector<std::pair<std::int64_t, std::int64_t>>;
/// Which of a tensor's own elements fill its padding.
enum class PadMode : std::uint8_t { Edge, Reflect, Wrap };

/// One size may be -1, to be inferred.
FUSILE_API Tensor reshape(const Tensor& x, const Extents& shape);
inline Tensor ravel(const Tensor& x) { return reshape(x, {-1}); }
FUSILE_API Tensor squeeze(const Tensor& x, const AxisSet& axes = {});
/// Into `count` equal parts.
FUSILE_API Tensors split(const Tensor& x, std::int64_t count, std::int64_t axis = 0);
FUSILE_API Tensor roll(const Tensor& x, std::int64_t shift, std::int64_t axis);
FUSILE_API Tensor pad(const Tensor& x, const PadWidths& widths, const Tensor& fill = 0);
FUSILE_API Tensor pad(const Tensor& x, const PadWidths& widths, PadMode mode);
FUSILE_API Tensor diagonal(const Tensor& x, std::int64_t offset = 0, std::int64_t rows = 0, std::int64_t columns = 1);

// Indexing, as in NumPy. A tensor of bools must be readable, and an integer out of range makes the run fail.

struct Range {
  std::optional<std::int64_t> start;
  std::optional<std::int64_t> stop;
  std::int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
using Subscript = std::variant<std::int64_t, Range, NewAxis, Ellipsis, Tensor>;

FUSILE_API Tensor select(const Tensor& x, const std::vector<Subscript>& subscripts);
/// `x`, with `updates` in the elements that `select` would read.
FUSILE_API Tensor scatter(const Tensor& x, const std::vector<Subscript>& subscripts, const Tensor& updates,
                          Combining combining = Combining::Replace);
FUSILE_API Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis);

// Products.

FUSILE_API Tensor dot(const Tensor& a, const Tensor& b);
FUSILE_API Tensor outer(const Tensor& a, const Tensor& b);

/// As `SparseMatrix`. Its values may have derivatives.
class FUSILE_API SparseTensor {
 public:
  static SparseTensor csr(const Tensor& offsets, const Tensor& columns, const Tensor& values, std::int64_t height,
                          std::int64_t width);
  static SparseTensor coo(const Tensor& rows, const Tensor& columns, const Tensor& values, std::int64_t height,
                          std::int64_t width);

  [[nodiscard]] const Extents& shape() const { return shape_; }
  [[nodiscard]] Tensor matmul(const Tensor& dense, Aggregation aggregation = Aggregation::Sum) const;

 private:
  SparseTensor(bool is_compressed, Tensors parts, Extents shape);

  bool is_compressed_;
  Tensors parts_;
  Extents shape_;
};

inline Tensor matmul(const SparseTensor& a, const Tensor& b) { return a.matmul(b); }

}  // namespace fusile
