// The primitives, and the one table of their properties. Every other operator decomposes into these.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/scalar.h"

namespace fusile {

enum class Op : std::uint8_t {
  // Leaves.
  Input,
  Constant,
  Sizes,  ///< A small int64 tensor whose elements are expressions.
  Iota,   ///< int64: each element's position along one axis.
  /// In a graph that is being built: a value that control flow binds. Tracing replaces it.
  Parameter,
  /// Memory that a chain of updates fills. Only the last passes make one.
  Uninitialized,

  // Views: each element is an element of an operand, found by arithmetic on indices.
  Reshape,
  Transpose,
  Broadcast,  ///< NumPy's rule: axes align at the right, and those of the constant size 1 repeat.
  Slice,
  Pad,  ///< Of the first operand, with the scalar second one.
  Concat,

  // Elementwise, on operands of the result's shape. Integers wrap.
  Neg,
  Abs,
  Not,  ///< Logical on bool and bitwise on integers, as are And, Or and Xor.
  Floor,
  Ceil,
  Round,  ///< Halves go to the even neighbour.
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Tanh,
  Erf,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Add,
  Sub,
  Mul,
  Div,  ///< Integers truncate, and give 0 for a divisor of 0.
  Rem,  ///< Takes the dividend's sign; integers give 0 for a divisor of 0.
  Pow,
  Min,  ///< NaN propagates, as in Max.
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,   ///< A count outside [0, width) shifts every bit out, as in ShiftRight.
  ShiftRight,  ///< Keeps the sign of a signed integer.
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Select,
  Cast,     ///< Float to integer truncates and saturates, with 0 for NaN. To bool is `!= 0`.
  Bitcast,  ///< Between types of one width.
  Copy,     ///< The operand, without a derivative. Once the graph is simplified: in memory of its own.

  // Updates: the first operand, with some elements replaced by those of the second. Only these are written, so in a
  // graph that is ready for planning, an update takes over the memory of its first operand.
  SetSlice,  ///< The inverse of Slice.
  Scatter,   ///< The inverse of Gather. Of several updates of one element, any may win.

  // Elementwise too. No complex value outlives `passes::split_complex`.
  Complex,  ///< Of a real and an imaginary part.
  Real,
  Imag,

  Gather,
  Fft,
  /// As Scatter, but each update is combined with what the element holds. `sort_scatters` turns it into a Segment.
  ScatterReduce,
  /// int64: the positions that put each row of the last axis in ascending order, equal keys as they came.
  Sort,
  /// int64: for each key in a row of the second operand, how many in that row of the first, which ascends, are less.
  Search,
  /// Combines runs of the first operand along one axis: run `i` goes from element `i` of the second, a vector of
  /// integers, up to element `i + 1`. If those descend or leave the axis, the run fails.
  Segment,
  Reduce,
  WindowReduce,
  Scan,  ///< Each element combined with all before it on one axis. Only a GPU scans 16-bit floats.
  Dot,
  /// [rows, depth] with [groups, depth, columns]: the rows of each group are multiplied with its own matrix. The third
  /// operand has the row at which each group ends, but the last also takes all rows after that. If those integers
  /// descend or exceed the rows, the run fails. Its `DotAxes` contract axis 1 of both.
  ///
  /// Or they contract axis 0: [rows, m] with [rows, n] gives [groups, m, n], and further rows are in no group.
  GroupedDot,
  Convolution,

  /// Takes a state through a sequence of steps. It has no value of its own.
  Fold,
  FoldResult,  ///< What its operand, a Fold, has left.
};

enum class OpClass : std::uint8_t { Leaf, View, Elementwise, Update, Gather, Reduction, Contraction };

/// The element types that an elementwise primitive takes.
enum class Accepts : std::uint8_t { Any, Numbers, Floats, Integers, Bits };

struct Primitive {
  Op op;
  /// For a function of C's math library, the name of its double version.
  std::string_view name;
  OpClass op_class;
  /// The number of operands, or `kVariadic`.
  int arity;
  Accepts accepts = Accepts::Any;
  /// Of one element, in additions.
  int cost = 0;
  bool gives_bool = false;
  bool commutes = false;
};

inline constexpr int kVariadic = -1;

/// Why a GroupedDot fails.
inline constexpr std::string_view kBadEndsOfGroups =
    "the offsets of the groups must ascend, from 0 to at most the number of rows";

const Primitive& primitive(Op op);
inline OpClass class_of(Op op) { return primitive(op).op_class; }

/// ArgMax and ArgMin reduce one axis and give an int64: the first extreme, where a NaN counts as the most extreme.
enum class Reducer : std::uint8_t { Sum, Product, Max, Min, ArgMax, ArgMin };

std::string_view name_of(Reducer reducer);
inline bool finds_position(Reducer reducer) { return reducer == Reducer::ArgMax || reducer == Reducer::ArgMin; }

/// The elementwise primitive that joins two partial results; for ArgMax and ArgMin, their values.
Op combiner_of(Reducer reducer);

/// The result of combining no elements of type `dtype`.
Scalar identity_of(Reducer reducer, DType dtype);

}  // namespace fusile
