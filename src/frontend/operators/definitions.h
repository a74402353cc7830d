// Declares `ops::define_<name>` for each row of fusile/operators.def: what the operator means, in primitives. It runs
// on named sizes for the graph builder, and on fixed or hinted ones for tensors.
#pragma once

#include <cmath>

#include "fusile/operators.h"
#include "ops/attention.h"
#include "ops/ops.h"

namespace fusile::ops {

/// Each list is empty, or has an entry for each spatial axis.
struct Strides {
  std::vector<i64> strides;
  std::vector<Padding> padding;
  std::vector<i64> dilations;
};

/// Of dropout, as in `Dropout`.
struct Odds {
  Value rate;
  Value factor;
};

/// How a parameter of each kind reaches a definition.
namespace given {

using Input = Value;
using Inputs = const std::vector<Value>&;
using Term = Value;
using MaybeTerm = std::optional<Value>;
using AsIs = Value;
using MaybeAsIs = std::optional<Value>;
using Number = const Operand&;
using MaybeNumber = const std::optional<Operand>&;
using Positive = Number;
using Count = Number;
using Offset = Value;
/// Absent for a rate of 0.
using Rate = const std::optional<Odds>&;
using Extent = const Expr&;
using MaybeExtent = const std::optional<Expr>&;
using Dimensions = const Shape&;
using SomeAxes = const std::optional<Axes>&;
using Window = const Shape&;
using Slide = const Strides&;
using Paddings = const std::vector<Padding>&;
using Bool = bool;
using Int = i64;
using Ints = const Axes&;
using MaybeAxis = std::optional<i64>;
using PairedAxes = const AxisPairs&;
using Type = DType;
using Text = std::string_view;
using CombiningKind = Combining;
using PoolingKind = Pooling;
using ResamplingKind = Resampling;

}  // namespace given

#define FUSILE_GIVEN(kind, name, ...) given::kind name
#define FUSILE_GRAPH_OPERATOR(name, ...) Value define_##name(FUSILE_EACH(FUSILE_GIVEN, __VA_ARGS__));
#define FUSILE_OPERATOR(name, promotion, role, ...) FUSILE_GRAPH_OPERATOR(name, __VA_ARGS__)
#include "fusile/operators.def"

/// Calls a definition. In braces its arguments are evaluated from left to right, as those of a function need not be.
template <typename... Parameters>
struct Defined {
  Defined(Value (*define)(Parameters...), std::type_identity_t<Parameters>... arguments)
      : value(define(arguments...)) {}

  Value value;
};

// What both front ends do with a number while it is still known.

inline double checked_positive(double number, std::string_view name, std::string_view parameter) {
  if (!(number > 0)) fail("{}: {} must be positive, got {}", name, parameter, number);
  return number;
}

/// The factor that keeps the mean.
inline double dropout_factor(double rate, std::string_view name) {
  if (std::isnan(rate) || rate < 0 || rate > 1)
    fail("{}: the rate of dropout must lie between 0 and 1, got {}", name, rate);
  return rate < 1 ? 1 / (1 - rate) : 1;
}

// For definitions.

inline Axes axes_or_all(const std::optional<Axes>& axes, Value x) { return axes ? *axes : axis_range(0, x.rank()); }
inline Value flat_without(std::optional<i64> axis, Value x) { return axis ? x : reshape(x, {product(x.shape())}); }

/// The builder promotes nothing, and some arithmetic on integers would silently truncate.
inline Value require_floats(Value x) {
  if (!is_float(part_type(x.dtype()))) fail("expected floats or complex numbers, got {}", name_of(x.dtype()));
  return x;
}

AttentionParts attention_in_parts(Value queries, Value keys, Value values, std::optional<Value> mask, bool causal,
                                  const std::optional<Operand>& scale, const std::optional<Odds>& dropout,
                                  std::optional<Value> key);

// The parts of definitions that tensors call with a position or a number that may change from run to run.

/// To a multiple of `scale` or, if `is_fraction`, of its reciprocal.
Value round_by(Value x, const Operand& scale, bool is_fraction);
/// The element at `start` comes first.
Value roll_to(Value x, i64 axis, const Expr& start);
Value diagonal_from(Value x, const Axes& axes, const Expr& top, const Expr& left, const Expr& length);

}  // namespace fusile::ops
