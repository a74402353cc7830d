// The kinds of parameter in the table of operators, fusile/operators.def, and the macros that expand its rows.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "fusile/dtype.h"

namespace fusile {

class Operand;
class Size;
class Tensor;
class Value;
struct Padding;
struct Sliding;

using Extents = std::vector<std::int64_t>;
/// A negative axis counts from the end.
using Axes = std::vector<std::int64_t>;
/// Axes of a left operand, and the axes of a right operand that go with them.
using AxisPairs = std::pair<Axes, Axes>;

/// All axes, one, or several.
struct AxisSet {
  AxisSet() = default;
  AxisSet(std::nullopt_t /*all*/) {}
  AxisSet(std::int64_t axis) : axes(Axes{axis}) {}
  AxisSet(std::initializer_list<std::int64_t> list) : axes(list) {}
  AxisSet(Axes list) : axes(std::move(list)) {}

  std::optional<Axes> axes;
};

/// The same for the graph builder, to which `{}` is no axis.
struct AxisList : AxisSet {
  using AxisSet::AxisSet;
  AxisList() : AxisSet(Axes()) {}
};

/// What becomes of an element and its updates. With `Replace` any one of them may win; the others give the same bits in
/// every run.
enum class Combining : std::uint8_t { Replace, Sum, Prod, Max, Min };
enum class Pooling : std::uint8_t { Sum, Prod, Max, Min, Mean, MeanWithPadding };
enum class Resampling : std::uint8_t { Nearest, Linear, Cubic };

namespace kinds {

/// The C++ type of a parameter, for the graph builder and for tensors.
template <typename Built, typename Lazy = Built>
struct Kind {
  using OnValues = Built;
  using OnTensors = Lazy;
};

// Operands. Tensors promote a row's inputs and terms to one type. The builder promotes nothing, but a term may be a
// number, which takes the type of the value beside it.

struct Input : Kind<const Value&, const Tensor&> {};
struct Inputs : Kind<const std::vector<Value>&, const std::vector<Tensor>&> {};
struct Term : Kind<const Operand&, const Tensor&> {};
struct MaybeTerm : Kind<const std::optional<Operand>&, void> {};
/// Indices, labels, masks and keys keep their own types.
struct AsIs : Kind<const Value&, const Tensor&> {};
struct MaybeAsIs : Kind<const std::optional<Value>&, const std::optional<Tensor>&> {};

// Numbers. The builder makes constants of them. Tensors pass them as data, so that another value compiles nothing.

/// In the type that arithmetic on the inputs, which come before it, is done in.
struct Number : Kind<double> {};
struct MaybeNumber : Kind<std::optional<double>> {};
struct Positive : Number {};
struct Count : Kind<double> {};
/// An int64.
struct Offset : Kind<std::int64_t> {};
/// Of dropout.
struct Rate : Kind<double> {};

// Sizes. The builder's may be named, and one plan of tensors may serve many.

struct Extent : Kind<const Size&, std::int64_t> {};
struct MaybeExtent : Kind<const std::optional<Size>&, std::optional<std::int64_t>> {};
struct Dimensions : Kind<const std::vector<Size>&, const Extents&> {};

// Attributes. Another value is another program.

template <typename T>
struct Attribute : Kind<T> {};

using Bool = Attribute<bool>;
using Int = Attribute<std::int64_t>;
using Ints = Attribute<const Axes&>;
/// Without one, the operator works along the flattened operand.
using MaybeAxis = Attribute<std::optional<std::int64_t>>;
using PairedAxes = Attribute<const AxisPairs&>;
using Type = Attribute<DType>;
using Text = Attribute<std::string_view>;
using CombiningKind = Attribute<Combining>;
using PoolingKind = Attribute<Pooling>;
using ResamplingKind = Attribute<Resampling>;
/// Without any, all.
struct SomeAxes : Kind<const AxisList&, const AxisSet&> {};
struct Window : Kind<const std::vector<Size>&, const Extents&> {};
struct Slide : Kind<const Sliding&> {};
struct Paddings : Kind<const std::vector<Padding>&, void> {};

}  // namespace kinds
}  // namespace fusile

/// `FUSILE_EACH(f, (a, b), (c))` is `f(a, b), f(c)`, for up to 16 items. Each scan of the text expands one more.
#define FUSILE_EACH(...) FUSILE_SCAN_16(FUSILE_EACH_FIRST(__VA_ARGS__))
#define FUSILE_EACH_FIRST(f, item, ...) f item __VA_OPT__(, FUSILE_EACH_LATER FUSILE_PARENTHESES(f, __VA_ARGS__))
#define FUSILE_EACH_LATER() FUSILE_EACH_FIRST
#define FUSILE_PARENTHESES ()
#define FUSILE_SCAN_16(...) FUSILE_SCAN_4(FUSILE_SCAN_4(FUSILE_SCAN_4(FUSILE_SCAN_4(__VA_ARGS__))))
#define FUSILE_SCAN_4(...) FUSILE_SCAN(FUSILE_SCAN(FUSILE_SCAN(FUSILE_SCAN(__VA_ARGS__))))
#define FUSILE_SCAN(...) __VA_ARGS__
#define FUSILE_FIRST(first, ...) first

// A parameter as a declaration has it.
#define FUSILE_ON_VALUES(kind, name, ...) kinds::kind::OnValues name __VA_OPT__(= FUSILE_FIRST(__VA_ARGS__))
#define FUSILE_ON_TENSORS(kind, name, ...) kinds::kind::OnTensors name __VA_OPT__(= FUSILE_FIRST(__VA_ARGS__))
