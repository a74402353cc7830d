// Builds a model in code, with sizes that may change from run to run. docs/graph-builder.md has the details.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "fusile/model.h"

namespace fusile {

class Value;

/// A whole number that is fixed during a run: a constant, a named size, or arithmetic on those.
class FUSILE_API Size {
 public:
  Size(std::int64_t value);

  [[nodiscard]] std::optional<std::int64_t> as_constant() const;

  friend FUSILE_API Size operator+(const Size& a, const Size& b);
  friend FUSILE_API Size operator-(const Size& a, const Size& b);
  friend FUSILE_API Size operator*(const Size& a, const Size& b);
  /// Rounds towards minus infinity. The divisor must be positive, as for `%`.
  friend FUSILE_API Size operator/(const Size& a, const Size& b);
  friend FUSILE_API Size operator%(const Size& a, const Size& b);
  /// Whether the two are known to be equal in every run.
  friend FUSILE_API bool operator==(const Size& a, const Size& b);
  friend FUSILE_API std::string to_string(const Size& size);

 private:
  friend class BuilderCall;
  friend class GraphBuilder;
  friend class Value;
  struct Impl;
  explicit Size(Impl impl);

  std::shared_ptr<const Impl> impl_;
};

/// Collects inputs, operations and outputs. Copies share the graph, which one thread at a time may build.
class FUSILE_API GraphBuilder {
 public:
  class Impl;
  GraphBuilder();
  explicit GraphBuilder(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  /// The size of this name. Each run takes its value from the inputs that have it as a dimension.
  Size size(const std::string& name);

  /// What reports and errors call the nodes that are added from now on. Without a name, they go by their operations.
  void name_nodes(const std::string& name);

  /// Each dimension is a constant or a named size.
  Value input(const std::string& name, DType dtype, const std::vector<Size>& shape);
  /// Copies the array.
  Value constant(const Array& array);
  /// The size as an int64 scalar.
  Value constant(const Size& size);
  /// int64: each element's position along `axis`.
  Value iota(const std::vector<Size>& shape, std::int64_t axis = 0);
  void output(const std::string& name, const Value& value);
  /// An output that a run may write over the input `donor`, of the same type and shape: give it that input's own array.
  /// If `value` is an update of `donor`, only the updated elements are touched.
  void output(const std::string& name, const Value& value, const Value& donor);

  /// A model of the graph as it stands now.
  [[nodiscard]] Model compile(const Options& options = {}) const;

  /// The graph's primitives, one a line.
  friend FUSILE_API std::string to_string(const GraphBuilder& builder);

 private:
  std::shared_ptr<Impl> impl_;
};

/// A tensor in a graph that is being built.
class FUSILE_API Value {
 public:
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] std::vector<Size> shape() const;

 private:
  friend class BuilderCall;
  Value(std::shared_ptr<GraphBuilder::Impl> graph, int node) : graph_(std::move(graph)), node_(node) {}

  std::shared_ptr<GraphBuilder::Impl> graph_;
  int node_;
};

/// A value, or a number or a size that takes the element type of the value beside it.
class Operand {
 public:
  Operand(Value value) : held_(std::move(value)) {}
  Operand(Size size) : held_(std::move(size)) {}
  Operand(std::integral auto number) : held_(Size(static_cast<std::int64_t>(number))) {}
  Operand(double number) : held_(number) {}
  /// A complex number.
  Operand(double real, double imaginary) : held_(std::pair(real, imaginary)) {}

 private:
  friend class BuilderCall;
  std::variant<Value, Size, double, std::pair<double, double>> held_;
};

// Elementwise operations broadcast as in NumPy, and never promote element types.

FUSILE_API Value operator-(const Value& x);
FUSILE_API Value operator~(const Value& x);
FUSILE_API Value abs(const Value& x);
FUSILE_API Value floor(const Value& x);
FUSILE_API Value ceil(const Value& x);
FUSILE_API Value rint(const Value& x);
FUSILE_API Value sqrt(const Value& x);
FUSILE_API Value exp(const Value& x);
FUSILE_API Value expm1(const Value& x);
FUSILE_API Value log(const Value& x);
FUSILE_API Value log1p(const Value& x);
FUSILE_API Value log2(const Value& x);
FUSILE_API Value log10(const Value& x);
FUSILE_API Value tanh(const Value& x);
FUSILE_API Value erf(const Value& x);
FUSILE_API Value sin(const Value& x);
FUSILE_API Value cos(const Value& x);
FUSILE_API Value tan(const Value& x);
FUSILE_API Value asin(const Value& x);
FUSILE_API Value acos(const Value& x);
FUSILE_API Value atan(const Value& x);
FUSILE_API Value sinh(const Value& x);
FUSILE_API Value cosh(const Value& x);
FUSILE_API Value asinh(const Value& x);
FUSILE_API Value acosh(const Value& x);
FUSILE_API Value atanh(const Value& x);

FUSILE_API Value operator+(const Operand& a, const Operand& b);
FUSILE_API Value operator-(const Operand& a, const Operand& b);
FUSILE_API Value operator*(const Operand& a, const Operand& b);
/// Integers truncate, and give 0 for a divisor of 0, as they do in `fmod`.
FUSILE_API Value operator/(const Operand& a, const Operand& b);
FUSILE_API Value operator&(const Operand& a, const Operand& b);
FUSILE_API Value operator|(const Operand& a, const Operand& b);
FUSILE_API Value operator^(const Operand& a, const Operand& b);
FUSILE_API Value operator<<(const Operand& a, const Operand& b);
FUSILE_API Value operator>>(const Operand& a, const Operand& b);
FUSILE_API Value operator==(const Operand& a, const Operand& b);
FUSILE_API Value operator!=(const Operand& a, const Operand& b);
FUSILE_API Value operator<(const Operand& a, const Operand& b);
FUSILE_API Value operator<=(const Operand& a, const Operand& b);
FUSILE_API Value operator>(const Operand& a, const Operand& b);
FUSILE_API Value operator>=(const Operand& a, const Operand& b);
FUSILE_API Value fmod(const Operand& a, const Operand& b);
FUSILE_API Value pow(const Operand& a, const Operand& b);
FUSILE_API Value minimum(const Operand& a, const Operand& b);
FUSILE_API Value maximum(const Operand& a, const Operand& b);
FUSILE_API Value where(const Value& condition, const Operand& if_true, const Operand& if_false);
FUSILE_API Value cast(const Value& x, DType dtype);
FUSILE_API Value bitcast(const Value& x, DType dtype);

FUSILE_API Value relu(const Value& x);
FUSILE_API Value sigmoid(const Value& x);
FUSILE_API Value silu(const Value& x);
FUSILE_API Value gelu(const Value& x);

// Complex values take views, gathers, updates, `+ - * / == !=`, `abs`, `sqrt`, `exp`, `log`, `pow`, `sin`, `cos`,
// `sinh`, `cosh`, `where`, `cast`, sums and products of matrices. A real value is its own real part.

FUSILE_API Value complex(const Operand& real, const Operand& imaginary);
FUSILE_API Value polar(const Operand& magnitude, const Operand& angle);
FUSILE_API Value real(const Value& z);
FUSILE_API Value imag(const Value& z);
FUSILE_API Value conj(const Value& z);
FUSILE_API Value angle(const Value& z);
/// The two parts along a new last axis.
FUSILE_API Value as_real(const Value& z);
FUSILE_API Value as_complex(const Value& pairs);

// Discrete Fourier transforms, as in NumPy: the input is cropped or padded with zeros to fit the length `n` of the
// signal, and an inverse divides by `n`.

FUSILE_API Value fft(const Value& z, const std::optional<Size>& n = {}, std::int64_t axis = -1);
FUSILE_API Value ifft(const Value& z, const std::optional<Size>& n = {}, std::int64_t axis = -1);
/// The first `n / 2 + 1` bins of a real signal.
FUSILE_API Value rfft(const Value& x, const std::optional<Size>& n = {}, std::int64_t axis = -1);
/// The inverse of `rfft`. Without `n`, the signal's length is even.
FUSILE_API Value irfft(const Value& z, const std::optional<Size>& n = {}, std::int64_t axis = -1);

/// A negative axis counts from the end.
using Axes = std::vector<std::int64_t>;

/// On one axis. A negative amount at either end crops.
struct Padding {
  Size low = 0;
  Size high = 0;
  std::int64_t interior = 0;  ///< Between neighbouring elements.
};

/// One size may be -1, to be inferred.
FUSILE_API Value reshape(const Value& x, const std::vector<Size>& shape);
FUSILE_API Value transpose(const Value& x, const Axes& axes);
FUSILE_API Value broadcast_to(const Value& x, const std::vector<Size>& shape);
/// As Python's `start:stop:step` on one axis.
FUSILE_API Value slice(const Value& x, std::int64_t axis, const std::optional<Size>& start,
                       const std::optional<Size>& stop, std::int64_t step = 1);
/// `length` elements from `start`, which counts from the end if it is a negative constant. Nothing is clamped, so the
/// result's size is `length` itself; a run in which they do not fit fails.
FUSILE_API Value narrow(const Value& x, std::int64_t axis, const Size& start, const Size& length);
/// Pads the last `padding.size()` axes.
FUSILE_API Value pad(const Value& x, const std::vector<Padding>& padding, const Operand& fill = 0);
FUSILE_API Value concat(const std::vector<Value>& parts, std::int64_t axis);

// A negative index counts from the end, and one out of range makes the run fail.

FUSILE_API Value take(const Value& x, const Value& indices, std::int64_t axis);
FUSILE_API Value take_along_axis(const Value& x, const Value& indices, std::int64_t axis);
/// The last axis of `indices` holds coordinates into the first axes of `x`.
FUSILE_API Value gather_nd(const Value& x, const Value& indices);

// Updates give `x` with some elements replaced. `updates` is broadcast to the shape that reading those elements would
// give.

/// What becomes of an element and its updates. With `Replace` any one of them may win; the others give the same bits in
/// every run.
enum class Combining : std::uint8_t { Replace, Sum, Prod, Max, Min };

/// The inverse of `take`.
FUSILE_API Value put(const Value& x, const Value& indices, const Operand& updates, std::int64_t axis,
                     Combining combining = Combining::Replace);
/// The inverse of `take_along_axis`.
FUSILE_API Value put_along_axis(const Value& x, const Value& indices, const Operand& updates, std::int64_t axis,
                                Combining combining = Combining::Replace);
/// The inverse of `gather_nd`. With `axes`, the coordinates are into those axes of `x` and not its first ones.
FUSILE_API Value scatter_nd(const Value& x, const Value& indices, const Operand& updates, const Axes& axes = {},
                            Combining combining = Combining::Replace);
/// Replaces as many elements along `axis` as `updates`, of the rank of `x`, has there. `start` is as in `narrow`.
FUSILE_API Value put_slice(const Value& x, const Value& updates, std::int64_t axis, const Size& start,
                           std::int64_t step = 1);

FUSILE_API Value sum(const Value& x, const Axes& axes, bool keepdims = false);
FUSILE_API Value prod(const Value& x, const Axes& axes, bool keepdims = false);
FUSILE_API Value max(const Value& x, const Axes& axes, bool keepdims = false);
FUSILE_API Value min(const Value& x, const Axes& axes, bool keepdims = false);
FUSILE_API Value mean(const Value& x, const Axes& axes, bool keepdims = false);
FUSILE_API Value argmax(const Value& x, std::int64_t axis, bool keepdims = false);
FUSILE_API Value argmin(const Value& x, std::int64_t axis, bool keepdims = false);
FUSILE_API Value cumsum(const Value& x, std::int64_t axis);

// Sorting is stable, and a NaN is the largest value.

FUSILE_API Value sort(const Value& x, std::int64_t axis = -1, bool descending = false);
FUSILE_API Value argsort(const Value& x, std::int64_t axis = -1, bool descending = false);
/// For each of `values`, how many in the same row of `sorted`, whose last axis ascends, are less or, with `right`, not
/// greater. A vector serves all rows.
FUSILE_API Value searchsorted(const Value& sorted, const Value& values, bool right = false);

// The norms have no scale and no bias of their own: multiply and add, and they fuse.

FUSILE_API Value softmax(const Value& x, const Axes& axes = {-1});
FUSILE_API Value log_softmax(const Value& x, const Axes& axes = {-1});
FUSILE_API Value layer_norm(const Value& x, const Axes& axes = {-1}, double epsilon = 1e-5);
FUSILE_API Value rms_norm(const Value& x, const Axes& axes = {-1}, double epsilon = 1e-5);
/// `x` is [N, C, spatial…].
FUSILE_API Value group_norm(const Value& x, std::int64_t groups, double epsilon = 1e-5);

/// Axes of a left operand, and the axes of a right operand that go with them.
using AxisPairs = std::pair<Axes, Axes>;

FUSILE_API Value matmul(const Value& a, const Value& b);
/// The result has the batch axes, then the other axes of `a`, then those of `b`.
FUSILE_API Value dot_general(const Value& a, const Value& b, const AxisPairs& contracted, const AxisPairs& batch = {});

// A scale and its zero point are scalars; or vectors along `axis`; or, with a `block_size`, of the rank of `x`, with
// one entry for each block of that many elements along `axis`.

/// `x / scale + zero_point`, rounded and saturated to the zero point's integer type.
FUSILE_API Value quantize(const Value& x, const Value& scale, const Value& zero_point, std::int64_t axis = -1,
                          std::int64_t block_size = 0);
/// `(x - zero_point) * scale`, in the scale's type.
FUSILE_API Value dequantize(const Value& x, const Value& scale, const std::optional<Value>& zero_point = {},
                            std::int64_t axis = -1, std::int64_t block_size = 0);
/// The elements of type `stored` that uint8 `bytes` hold, along the last axis and from the low bits up: 2- and 4-bit
/// integers as int8 or uint8, and 8-bit floats as float32.
FUSILE_API Value unpack(const Value& bytes, DType stored);

/// How a window moves. Each list is empty, or has an entry for each spatial axis.
struct Sliding {
  std::vector<std::int64_t> strides;
  std::vector<Padding> padding;
  std::vector<std::int64_t> dilations;
};

/// `x` is [N, C, spatial…] and `weights` [O, C / groups, window…].
FUSILE_API Value conv(const Value& x, const Value& weights, const Sliding& sliding = {}, std::int64_t groups = 1);
/// `weights` is [C, O / groups, window…], and the padding crops the result.
FUSILE_API Value conv_transpose(const Value& x, const Value& weights, const Sliding& sliding = {},
                                std::int64_t groups = 1);

enum class Pooling : std::uint8_t { Sum, Prod, Max, Min, Mean, MeanWithPadding };

/// Over the last `window.size()` axes. `ceil_mode` keeps a last window that overhangs.
FUSILE_API Value pool(const Value& x, Pooling kind, const std::vector<Size>& window, const Sliding& sliding = {},
                      bool ceil_mode = false);

/// In [0, 1): a function of `key`, one integer, that is the same on every device.
FUSILE_API Value uniform(const Value& key, const std::vector<Size>& shape, DType dtype = DType::Float32);

/// The same elements, as a value that no gradient passes through.
FUSILE_API Value stop_gradient(const Value& x);

/// For each of `inputs`, the gradient of the sum of `outputs`, each weighted by its cotangent. `saved` pairs values on
/// the way with others that hold the same, such as inputs from an earlier run; the gradients then read those.
FUSILE_API std::vector<Value> gradients(const std::vector<Value>& outputs, const std::vector<Value>& cotangents,
                                        const std::vector<Value>& inputs,
                                        const std::vector<std::pair<Value, Value>>& saved = {});

}  // namespace fusile
