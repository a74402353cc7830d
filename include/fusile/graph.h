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
#include "fusile/operators.h"

namespace fusile {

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
FUSILE_API Value operator+(const Operand& a, const Operand& b);
FUSILE_API Value operator-(const Operand& a, const Operand& b);
FUSILE_API Value operator*(const Operand& a, const Operand& b);
/// Integers truncate, and give 0 for a divisor of 0, as they do in `fmod`.
FUSILE_API Value operator/(const Operand& a, const Operand& b);
/// Takes the divisor's sign.
FUSILE_API Value operator%(const Operand& a, const Operand& b);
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
FUSILE_API Value pow(const Operand& a, const Operand& b);

/// On one axis. A negative amount at either end crops.
struct Padding {
  Size low = 0;
  Size high = 0;
  std::int64_t interior = 0;  ///< Between neighbouring elements.
};

/// How a window moves. Each list is empty, or has an entry for each spatial axis.
struct Sliding {
  std::vector<std::int64_t> strides;
  std::vector<Padding> padding;
  std::vector<std::int64_t> dilations;
};

// A function for each row of the table.
#define FUSILE_GRAPH_OPERATOR(name, ...) FUSILE_API Value name(FUSILE_EACH(FUSILE_ON_VALUES, __VA_ARGS__));
#define FUSILE_OPERATOR(name, promotion, role, ...) FUSILE_GRAPH_OPERATOR(name, __VA_ARGS__)
#include "fusile/operators.def"

/// As Python's `start:stop:step` on one axis.
FUSILE_API Value slice(const Value& x, std::int64_t axis, const std::optional<Size>& start,
                       const std::optional<Size>& stop, std::int64_t step = 1);

/// The result of `attention`, and what FlashAttention's backward pass reads, which `gradients` may find `saved`: the
/// softmax's row max and row sum, and P·V, which is the result but NaN for a query that sees no key.
FUSILE_API std::vector<Value> attention_parts(const Value& queries, const Value& keys, const Value& values,
                                              const std::optional<Value>& mask, bool causal,
                                              std::optional<double> scale, double dropout,
                                              const std::optional<Value>& key);

/// For each of `inputs`, the gradient of the sum of `outputs`, each weighted by its cotangent. `saved` pairs values on
/// the way with others that hold the same, such as inputs from an earlier run; the gradients then read those.
FUSILE_API std::vector<Value> gradients(const std::vector<Value>& outputs, const std::vector<Value>& cotangents,
                                        const std::vector<Value>& inputs,
                                        const std::vector<std::pair<Value, Value>>& saved = {});

}  // namespace fusile
