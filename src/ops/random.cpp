#include "ops/random.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/ops.h"

namespace fusile::ops {
namespace {

Value word(Graph& graph, std::uint64_t bits) { return scalar(graph, DType::UInt64, std::bit_cast<i64>(bits)); }

/// Output number `position` of SplitMix64 (Steele, Lea and Flood, 2014), started at `key`.
Value split_mix(Value key, Value position) {
  Graph& graph = *key.graph;
  const auto folded = [](Value bits, int shift) { return binary(Op::Xor, bits, binary(Op::ShiftRight, bits, shift)); };
  Value bits = key + ((cast(position, DType::UInt64) + 1) * word(graph, 0x9e3779b97f4a7c15));
  bits = folded(bits, 30) * word(graph, 0xbf58476d1ce4e5b9);
  bits = folded(bits, 27) * word(graph, 0x94d049bb133111eb);
  return folded(bits, 31);
}

int digits_of(DType dtype) {
  switch (dtype) {
    case DType::Float64: return 53;
    case DType::Float32: return 24;
    case DType::Float16: return 11;
    case DType::BFloat16: return 8;
    default: fail("random numbers cannot be of the type {}", name_of(dtype));
  }
}

}  // namespace

Value derive_key(Value key, Value number) { return split_mix(cast(key, DType::UInt64), number); }

Value key_from(Value seed) { return derive_key(seed, from_size(*seed.graph, 0)); }

Value uniform(Value key, const Shape& shape, DType dtype) {
  // With no more digits than the type has, none rounds up to 1.
  const int digits = digits_of(dtype);
  const Value bits = binary(Op::ShiftRight, split_mix(key, iota(*key.graph, {product(shape)})), 64 - digits);
  const Value whole = cast(bits, dtype == DType::Float64 ? DType::Int64 : DType::Int32);
  return reshape(cast(cast(whole, arithmetic_type(dtype)) * std::ldexp(1, -digits), dtype), shape);
}

Value normal(Value key, const Shape& shape, DType dtype) {
  const auto draw = [&](i64 stream) {
    return uniform(derive_key(key, from_size(*key.graph, stream)), shape, arithmetic_type(dtype));
  };
  // The Box-Muller transform.
  const Value radius = sqrt(log(1 - draw(0)) * -2);
  return cast(radius * unary(Op::Cos, draw(1) * (2 * std::numbers::pi)), dtype);
}

Value dropout(Value x, const Dropout& how) {
  const Value is_dropped = less(uniform(how.key, x.shape(), DType::Float32), how.rate);
  return where(is_dropped, 0, cast(widen(x) * how.factor, x.dtype()));
}

Value categorical(Value key, Value logits, const Expr& count) {
  if (logits.rank() != 2) fail("expected [batch, classes], got {}", logits.sizes().describe(logits.shape()));
  const Value totals = cumulative(softmax(widen(logits), {1}), Reducer::Sum, 1);
  const Expr last = logits.size(1) - 1;
  const Value draws = uniform(key, {logits.size(0), count}, totals.dtype()) * narrow(totals, 1, last, 1);
  return minimum(searchsorted(totals, draws, /*right=*/true), from_size(*key.graph, last));
}

}  // namespace fusile::ops
