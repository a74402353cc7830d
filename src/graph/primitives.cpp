#include "graph/primitives.h"

#include <array>

#include "support/error.h"

namespace fusile {
namespace {

// The cost of a function that has no vector form, and is called once for each element.
constexpr int kLibraryCall = 300;

constexpr Primitive unary(Op op, std::string_view name, Accepts accepts, int cost) {
  return {op, name, OpClass::Elementwise, 1, accepts, cost};
}
constexpr Primitive binary(Op op, std::string_view name, Accepts accepts, int cost) {
  return {op, name, OpClass::Elementwise, 2, accepts, cost};
}
constexpr Primitive commutative(Op op, std::string_view name, Accepts accepts, int cost) {
  return {op, name, OpClass::Elementwise, 2, accepts, cost, false, true};
}
constexpr Primitive comparison(Op op, std::string_view name, bool commutes) {
  return {op, name, OpClass::Elementwise, 2, Accepts::Any, 1, true, commutes};
}

constexpr auto kPrimitives = std::to_array<Primitive>({
    {Op::Input, "input", OpClass::Leaf, 0},
    {Op::Constant, "constant", OpClass::Leaf, 0},
    {Op::Sizes, "sizes", OpClass::Leaf, 0},
    {Op::Iota, "iota", OpClass::Leaf, 0},
    {Op::Parameter, "parameter", OpClass::Leaf, 0},
    {Op::Uninitialized, "uninitialized", OpClass::Leaf, 0},
    {Op::Reshape, "reshape", OpClass::View, 1},
    {Op::Transpose, "transpose", OpClass::View, 1},
    {Op::Broadcast, "broadcast", OpClass::View, 1},
    {Op::Slice, "slice", OpClass::View, 1},
    {Op::Pad, "pad", OpClass::View, 2},
    {Op::Concat, "concat", OpClass::View, kVariadic},
    unary(Op::Neg, "neg", Accepts::Numbers, 1),
    unary(Op::Abs, "abs", Accepts::Numbers, 1),
    unary(Op::Not, "not", Accepts::Bits, 1),
    unary(Op::Floor, "floor", Accepts::Floats, 1),
    unary(Op::Ceil, "ceil", Accepts::Floats, 1),
    unary(Op::Round, "rint", Accepts::Floats, 1),
    unary(Op::Sqrt, "sqrt", Accepts::Floats, 10),
    unary(Op::Exp, "exp", Accepts::Floats, 16),
    unary(Op::Expm1, "expm1", Accepts::Floats, 48),
    unary(Op::Log, "log", Accepts::Floats, 28),
    unary(Op::Log1p, "log1p", Accepts::Floats, 40),
    unary(Op::Tanh, "tanh", Accepts::Floats, 20),
    unary(Op::Erf, "erf", Accepts::Floats, 20),
    unary(Op::Sin, "sin", Accepts::Floats, kLibraryCall),
    unary(Op::Cos, "cos", Accepts::Floats, kLibraryCall),
    unary(Op::Tan, "tan", Accepts::Floats, kLibraryCall),
    unary(Op::Asin, "asin", Accepts::Floats, kLibraryCall),
    unary(Op::Acos, "acos", Accepts::Floats, kLibraryCall),
    unary(Op::Atan, "atan", Accepts::Floats, kLibraryCall),
    unary(Op::Sinh, "sinh", Accepts::Floats, kLibraryCall),
    unary(Op::Cosh, "cosh", Accepts::Floats, kLibraryCall),
    unary(Op::Asinh, "asinh", Accepts::Floats, kLibraryCall),
    unary(Op::Acosh, "acosh", Accepts::Floats, kLibraryCall),
    unary(Op::Atanh, "atanh", Accepts::Floats, kLibraryCall),
    commutative(Op::Add, "add", Accepts::Numbers, 1),
    binary(Op::Sub, "sub", Accepts::Numbers, 1),
    commutative(Op::Mul, "mul", Accepts::Numbers, 1),
    binary(Op::Div, "div", Accepts::Numbers, 6),
    binary(Op::Rem, "fmod", Accepts::Numbers, kLibraryCall),
    binary(Op::Pow, "pow", Accepts::Floats, kLibraryCall),
    commutative(Op::Min, "min", Accepts::Any, 2),
    commutative(Op::Max, "max", Accepts::Any, 2),
    commutative(Op::And, "and", Accepts::Bits, 1),
    commutative(Op::Or, "or", Accepts::Bits, 1),
    commutative(Op::Xor, "xor", Accepts::Bits, 1),
    binary(Op::ShiftLeft, "shift_left", Accepts::Integers, 2),
    binary(Op::ShiftRight, "shift_right", Accepts::Integers, 2),
    comparison(Op::Equal, "equal", true),
    comparison(Op::NotEqual, "not_equal", true),
    comparison(Op::Less, "less", false),
    comparison(Op::LessEqual, "less_equal", false),
    {Op::Select, "select", OpClass::Elementwise, 3, Accepts::Any, 1},
    unary(Op::Cast, "cast", Accepts::Any, 1),
    unary(Op::Bitcast, "bitcast", Accepts::Numbers, 0),
    unary(Op::Copy, "copy", Accepts::Any, 0),
    {Op::SetSlice, "set_slice", OpClass::Update, 2},
    {Op::Scatter, "scatter", OpClass::Update, kVariadic},
    binary(Op::Complex, "complex", Accepts::Floats, 0),
    unary(Op::Real, "real", Accepts::Floats, 0),
    unary(Op::Imag, "imag", Accepts::Floats, 0),
    {Op::Gather, "gather", OpClass::Gather, kVariadic},
    {Op::Fft, "fft", OpClass::Reduction, kVariadic},
    {Op::ScatterReduce, "scatter_reduce", OpClass::Reduction, kVariadic},
    {Op::Sort, "sort", OpClass::Reduction, 1},
    {Op::Search, "search", OpClass::Reduction, 2},
    {Op::Segment, "segment", OpClass::Reduction, 2},
    {Op::Reduce, "reduce", OpClass::Reduction, 1},
    {Op::WindowReduce, "window_reduce", OpClass::Reduction, 1},
    {Op::Scan, "scan", OpClass::Reduction, 1},
    {Op::Dot, "dot", OpClass::Contraction, 2, Accepts::Numbers},
    {Op::GroupedDot, "grouped_dot", OpClass::Contraction, 3, Accepts::Floats},
    {Op::Convolution, "convolution", OpClass::Contraction, 2, Accepts::Numbers},

    {Op::Fold, "fold", OpClass::Reduction, kVariadic},
    {Op::FoldResult, "fold_result", OpClass::Reduction, 1},
});

constexpr bool rows_follow_the_enumeration() {
  for (std::size_t row = 0; row < kPrimitives.size(); ++row) {
    if (static_cast<std::size_t>(kPrimitives[row].op) != row) return false;
  }
  return true;
}
static_assert(rows_follow_the_enumeration());

}  // namespace

const Primitive& primitive(Op op) { return kPrimitives.at(static_cast<std::size_t>(op)); }

std::string_view name_of(Reducer reducer) {
  constexpr auto kNames = std::to_array<std::string_view>({"sum", "product", "max", "min", "argmax", "argmin"});
  return kNames.at(static_cast<std::size_t>(reducer));
}

Op combiner_of(Reducer reducer) {
  constexpr std::array kCombiners{Op::Add, Op::Mul, Op::Max, Op::Min, Op::Max, Op::Min};
  return kCombiners.at(static_cast<std::size_t>(reducer));
}

Scalar identity_of(Reducer reducer, DType dtype) {
  switch (combiner_of(reducer)) {
    case Op::Add: return scalar_of(dtype, 0);
    case Op::Mul: return scalar_of(dtype, 1);
    case Op::Max: return lowest_of(dtype);
    default: return highest_of(dtype);
  }
}

}  // namespace fusile
