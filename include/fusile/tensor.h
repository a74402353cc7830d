// Lazy tensors, with NumPy's names, broadcasting and promotion. docs/tensors.md has the details.
//
// An operation checks its shapes and returns at once. What is queued runs, fused, when a value is read.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "fusile/graph.h"
#include "fusile/sparse.h"

namespace fusile {

using Extents = std::vector<std::int64_t>;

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
/// A key that is unrelated to those for any other two integers.
FUSILE_API Tensor derive_key(const Tensor& key, const Tensor& number);

// Elementwise.

FUSILE_API Tensor astype(const Tensor& x, DType dtype);
FUSILE_API Tensor operator-(const Tensor& x);
FUSILE_API Tensor operator~(const Tensor& x);
FUSILE_API Tensor abs(const Tensor& x);
FUSILE_API Tensor sign(const Tensor& x);
FUSILE_API Tensor floor(const Tensor& x);
FUSILE_API Tensor ceil(const Tensor& x);
FUSILE_API Tensor trunc(const Tensor& x);
FUSILE_API Tensor rint(const Tensor& x);
FUSILE_API Tensor round(const Tensor& x, std::int64_t decimals = 0);
FUSILE_API Tensor square(const Tensor& x);
FUSILE_API Tensor sqrt(const Tensor& x);
FUSILE_API Tensor exp(const Tensor& x);
FUSILE_API Tensor expm1(const Tensor& x);
FUSILE_API Tensor log(const Tensor& x);
FUSILE_API Tensor log1p(const Tensor& x);
FUSILE_API Tensor log2(const Tensor& x);
FUSILE_API Tensor log10(const Tensor& x);
FUSILE_API Tensor erf(const Tensor& x);
FUSILE_API Tensor sin(const Tensor& x);
FUSILE_API Tensor cos(const Tensor& x);
FUSILE_API Tensor tan(const Tensor& x);
FUSILE_API Tensor asin(const Tensor& x);
FUSILE_API Tensor acos(const Tensor& x);
FUSILE_API Tensor atan(const Tensor& x);
FUSILE_API Tensor sinh(const Tensor& x);
FUSILE_API Tensor cosh(const Tensor& x);
FUSILE_API Tensor tanh(const Tensor& x);
FUSILE_API Tensor asinh(const Tensor& x);
FUSILE_API Tensor acosh(const Tensor& x);
FUSILE_API Tensor atanh(const Tensor& x);
FUSILE_API Tensor isnan(const Tensor& x);
FUSILE_API Tensor isinf(const Tensor& x);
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
FUSILE_API Tensor atan2(const Tensor& y, const Tensor& x);
FUSILE_API Tensor hypot(const Tensor& a, const Tensor& b);
FUSILE_API Tensor logaddexp(const Tensor& a, const Tensor& b);
FUSILE_API Tensor minimum(const Tensor& a, const Tensor& b);
FUSILE_API Tensor maximum(const Tensor& a, const Tensor& b);
FUSILE_API Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);
FUSILE_API Tensor clip(const Tensor& x, const std::optional<Tensor>& low, const std::optional<Tensor>& high);

// Shapes.

/// All axes, one, or several.
struct AxisSet {
  AxisSet() = default;
  AxisSet(std::int64_t axis) : axes(Axes{axis}) {}
  AxisSet(std::initializer_list<std::int64_t> list) : axes(list) {}
  AxisSet(Axes list) : axes(std::move(list)) {}

  std::optional<Axes> axes;
};

/// The amounts before and after each of the last axes.
using PadWidths = std::vector<std::pair<std::int64_t, std::int64_t>>;
/// Which of a tensor's own elements fill its padding.
enum class PadMode : std::uint8_t { Edge, Reflect, Wrap };

/// One size may be -1, to be inferred.
FUSILE_API Tensor reshape(const Tensor& x, const Extents& shape);
inline Tensor ravel(const Tensor& x) { return reshape(x, {-1}); }
/// By default it reverses the axes.
FUSILE_API Tensor transpose(const Tensor& x, const AxisSet& axes = {});
FUSILE_API Tensor swapaxes(const Tensor& x, std::int64_t first, std::int64_t second);
FUSILE_API Tensor moveaxis(const Tensor& x, std::int64_t source, std::int64_t destination);
FUSILE_API Tensor squeeze(const Tensor& x, const AxisSet& axes = {});
FUSILE_API Tensor expand_dims(const Tensor& x, const Axes& axes);
FUSILE_API Tensor broadcast_to(const Tensor& x, const Extents& shape);
FUSILE_API Tensor concatenate(const Tensors& parts, std::int64_t axis = 0);
FUSILE_API Tensor stack(const Tensors& parts, std::int64_t axis = 0);
/// Into `count` equal parts.
FUSILE_API Tensors split(const Tensor& x, std::int64_t count, std::int64_t axis = 0);
FUSILE_API Tensor flip(const Tensor& x, const AxisSet& axes = {});
FUSILE_API Tensor roll(const Tensor& x, std::int64_t shift, std::int64_t axis);
FUSILE_API Tensor pad(const Tensor& x, const PadWidths& widths, const Tensor& fill = 0);
FUSILE_API Tensor pad(const Tensor& x, const PadWidths& widths, PadMode mode);
FUSILE_API Tensor tile(const Tensor& x, const Extents& repeats);
FUSILE_API Tensor repeat(const Tensor& x, std::int64_t repeats, std::int64_t axis);
FUSILE_API Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
FUSILE_API Tensor triu(const Tensor& x, std::int64_t diagonal = 0);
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
FUSILE_API Tensor take(const Tensor& x, const Tensor& indices, std::int64_t axis);
FUSILE_API Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis);

// Reductions, scans and sorting.

FUSILE_API Tensor sum(const Tensor& x, const AxisSet& axes = {}, bool keepdims = false);
FUSILE_API Tensor prod(const Tensor& x, const AxisSet& axes = {}, bool keepdims = false);
FUSILE_API Tensor max(const Tensor& x, const AxisSet& axes = {}, bool keepdims = false);
FUSILE_API Tensor min(const Tensor& x, const AxisSet& axes = {}, bool keepdims = false);
FUSILE_API Tensor any(const Tensor& x, const AxisSet& axes = {}, bool keepdims = false);
FUSILE_API Tensor all(const Tensor& x, const AxisSet& axes = {}, bool keepdims = false);
FUSILE_API Tensor mean(const Tensor& x, const AxisSet& axes = {}, bool keepdims = false);
FUSILE_API Tensor logsumexp(const Tensor& x, const AxisSet& axes = {}, bool keepdims = false);
FUSILE_API Tensor var(const Tensor& x, const AxisSet& axes = {}, bool keepdims = false, std::int64_t ddof = 0);
// Without an axis, these work on the flattened tensor.
FUSILE_API Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis = {}, bool keepdims = false);
FUSILE_API Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis = {}, bool keepdims = false);
FUSILE_API Tensor cumsum(const Tensor& x, std::optional<std::int64_t> axis = {});
FUSILE_API Tensor cumprod(const Tensor& x, std::optional<std::int64_t> axis = {});
FUSILE_API Tensor sort(const Tensor& x, std::int64_t axis = -1, bool descending = false);
FUSILE_API Tensor argsort(const Tensor& x, std::int64_t axis = -1, bool descending = false);
FUSILE_API Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right = false);

// Products and transforms. Those that the graph builder has too mean the same.

FUSILE_API Tensor matmul(const Tensor& a, const Tensor& b);
FUSILE_API Tensor dot(const Tensor& a, const Tensor& b);
FUSILE_API Tensor outer(const Tensor& a, const Tensor& b);
FUSILE_API Tensor einsum(std::string_view equation, const Tensors& operands);
FUSILE_API Tensor fft(const Tensor& z, std::optional<std::int64_t> n = {}, std::int64_t axis = -1);
FUSILE_API Tensor ifft(const Tensor& z, std::optional<std::int64_t> n = {}, std::int64_t axis = -1);
FUSILE_API Tensor rfft(const Tensor& x, std::optional<std::int64_t> n = {}, std::int64_t axis = -1);
FUSILE_API Tensor irfft(const Tensor& z, std::optional<std::int64_t> n = {}, std::int64_t axis = -1);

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
