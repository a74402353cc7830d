#include "backend/cpu/vector_math.h"

#include <array>
#include <limits>
#include <numbers>
#include <span>

namespace fusile::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kFractionBits = 23;

// ln 2 in two parts. The first has nine significant bits, so that its product with an exponent is exact.
constexpr double kLn2High = 355.0 / 512;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// The coefficients below run from the constant term upwards. They minimise the largest relative error on their range
// (Lawson's iteration), which is under 3e-8 before rounding.

/// exp(r) for |r| <= ln(2) / 2.
constexpr std::array kExp{1.0, 1.0, 0.49999994, 0.166665211, 0.041668389, 0.00836873613, 0.00138145604};

/// log((1 + s) / (1 - s)) / s in s²: the Taylor series, which for |s| < 0.172 is enough.
constexpr std::array kLog{2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9};

/// An odd function that levels off at ±1: x P(x²) / Q(x²) up to the limit, where that rounds to one.
struct Sigmoidal {
  double limit;
  std::span<const double> numerator;
  std::span<const double> denominator;
};

constexpr std::array kTanhP{1.0, 0.133839801, 0.00349899614, 2.06612658e-05, 1.34198261e-08};
constexpr std::array kTanhQ{1.0, 0.46717301, 0.0258902069, 0.000329103874, 7.80473101e-07};
constexpr std::array kErfP{1.12837923, 0.189160421, 0.0526018143, 0.00371657778, 0.000284564245, 2.07041012e-06};
constexpr std::array kErfQ{1.0, 0.500972033, 0.113610119, 0.0148710515, 0.00115206069, 3.82844191e-05};

Value polynomial(const Ir& ir, Value x, std::span<const double> coefficients) {
  Value sum = real_like(x, coefficients.back());
  for (std::size_t degree = coefficients.size() - 1; degree-- > 0;) {
    sum = multiply_add(ir, sum, x, real_like(x, coefficients[degree]));
  }
  return sum;
}

Value compare(const Ir& ir, Value x, LLVMRealPredicate predicate, double bound) {
  return LLVMBuildFCmp(ir, predicate, x, real_like(x, bound), "");
}

/// `replacement` where `x` compares so with `bound`, else `otherwise`.
Value replace_where(const Ir& ir, Value x, LLVMRealPredicate predicate, double bound, double replacement,
                    Value otherwise) {
  return LLVMBuildSelect(ir, compare(ir, x, predicate, bound), real_like(x, replacement), otherwise, "");
}

/// Lets NaN through.
Value clamp(const Ir& ir, Value x, double limit) {
  Value capped = replace_where(ir, x, LLVMRealOGT, limit, limit, x);
  return replace_where(ir, capped, LLVMRealOLT, -limit, -limit, capped);
}

Value bits_of(const Ir& ir, Value x) {
  return LLVMBuildBitCast(ir, x, with_lanes(ir.integer_type(32), lanes_of(x)), "");
}

Value sigmoidal(const Ir& ir, Value x, const Sigmoidal& function) {
  Value bounded = clamp(ir, x, function.limit);
  Value square = LLVMBuildFMul(ir, bounded, bounded, "");
  Value numerator = LLVMBuildFMul(ir, bounded, polynomial(ir, square, function.numerator), "");
  return clamp(ir, LLVMBuildFDiv(ir, numerator, polynomial(ir, square, function.denominator), ""), 1);
}

}  // namespace

Value multiply_add(const Ir& ir, Value a, Value b, Value c) {
  return ir.intrinsic("llvm.fmuladd", {LLVMTypeOf(a)}, {a, b, c});
}

// exp(x) = 2ⁿ exp(r), with n the integer nearest to x / ln 2.
Value emit_exp(const Ir& ir, Value x) {
  constexpr double kLeastNormal = -87.33654;
  constexpr double kGreatestFinite = 88.72283;
  // Adding this rounds to an integer, and leaves that integer in the low bits.
  constexpr double kRounder = 0x1.8p23;
  Value shifted = multiply_add(ir, x, real_like(x, std::numbers::log2e), real_like(x, kRounder));
  Value n = LLVMBuildFSub(ir, shifted, real_like(x, kRounder), "");
  Value r = multiply_add(ir, n, real_like(x, -kLn2Low), multiply_add(ir, n, real_like(x, -kLn2High), x));

  Value n_bits = bits_of(ir, shifted);
  Value exponent = LLVMBuildShl(ir, n_bits, integer_like(n_bits, kFractionBits), "");
  Value scaled = LLVMBuildAdd(ir, bits_of(ir, polynomial(ir, r, kExp)), exponent, "");
  Value result = replace_where(ir, x, LLVMRealOLT, kLeastNormal, 0, LLVMBuildBitCast(ir, scaled, LLVMTypeOf(x), ""));
  Value infinity_or_nan = LLVMBuildFAdd(ir, x, real_like(x, kInfinity), "");
  return LLVMBuildSelect(ir, compare(ir, x, LLVMRealOLE, kGreatestFinite), result, infinity_or_nan, "");
}

// log(x) = n ln 2 + log(m), with m in [√½, √2).
Value emit_log(const Ir& ir, Value x) {
  constexpr i64 kBitsOfRootHalf = 0x3f3504f3;
  constexpr int kSubnormalShift = 24;
  Value is_subnormal = compare(ir, x, LLVMRealOLT, std::numeric_limits<float>::min());
  Value raised = LLVMBuildFMul(ir, x, real_like(x, 1 << kSubnormalShift), "");
  Value bits = bits_of(ir, LLVMBuildSelect(ir, is_subnormal, raised, x, ""));
  Value shift = integer_like(bits, kFractionBits);
  Value exponent = LLVMBuildAShr(ir, LLVMBuildSub(ir, bits, integer_like(bits, kBitsOfRootHalf), ""), shift, "");
  Value m = LLVMBuildBitCast(ir, LLVMBuildSub(ir, bits, LLVMBuildShl(ir, exponent, shift, ""), ""), LLVMTypeOf(x), "");
  Value correction = LLVMBuildSelect(ir, is_subnormal, real_like(x, kSubnormalShift), real_like(x, 0), "");
  Value n = LLVMBuildFSub(ir, LLVMBuildSIToFP(ir, exponent, LLVMTypeOf(x), ""), correction, "");

  Value one = real_like(x, 1);
  Value s = LLVMBuildFDiv(ir, LLVMBuildFSub(ir, m, one, ""), LLVMBuildFAdd(ir, m, one, ""), "");
  Value series = polynomial(ir, LLVMBuildFMul(ir, s, s, ""), kLog);
  Value small_part = multiply_add(ir, s, series, LLVMBuildFMul(ir, n, real_like(x, kLn2Low), ""));
  Value result = multiply_add(ir, n, real_like(x, kLn2High), small_part);
  result = replace_where(ir, x, LLVMRealOEQ, kInfinity, kInfinity, result);
  result = replace_where(ir, x, LLVMRealOEQ, 0, -kInfinity, result);
  return replace_where(ir, x, LLVMRealULT, 0, std::numeric_limits<double>::quiet_NaN(), result);
}

// Near zero, where exp(x) - 1 cancels, it is 2t / (1 - t) with t = tanh(x / 2).
Value emit_expm1(const Ir& ir, Value x) {
  Value one = real_like(x, 1);
  Value t = emit_tanh(ir, LLVMBuildFMul(ir, x, real_like(x, 0.5), ""));
  Value near_zero = LLVMBuildFDiv(ir, LLVMBuildFAdd(ir, t, t, ""), LLVMBuildFSub(ir, one, t, ""), "");
  Value magnitude = ir.intrinsic("llvm.fabs", {LLVMTypeOf(x)}, {x});
  near_zero = LLVMBuildSelect(ir, compare(ir, magnitude, LLVMRealOLT, 0x1p-24), x, near_zero, "");
  Value elsewhere = LLVMBuildFSub(ir, emit_exp(ir, x), one, "");
  return LLVMBuildSelect(ir, compare(ir, magnitude, LLVMRealOLT, 0.5), near_zero, elsewhere, "");
}

// log(u) / (u - 1) hardly changes when u = 1 + x is rounded, so the exact x can multiply it.
Value emit_log1p(const Ir& ir, Value x) {
  Value one = real_like(x, 1);
  Value u = LLVMBuildFAdd(ir, x, one, "");
  Value scaled = LLVMBuildFMul(ir, emit_log(ir, u), LLVMBuildFDiv(ir, x, LLVMBuildFSub(ir, u, one, ""), ""), "");
  Value is_itself = LLVMBuildOr(ir, compare(ir, u, LLVMRealOEQ, 1), compare(ir, x, LLVMRealOEQ, kInfinity), "");
  return LLVMBuildSelect(ir, is_itself, x, scaled, "");
}

Value emit_tanh(const Ir& ir, Value x) { return sigmoidal(ir, x, {9, kTanhP, kTanhQ}); }

Value emit_erf(const Ir& ir, Value x) { return sigmoidal(ir, x, {3.9, kErfP, kErfQ}); }

}  // namespace fusile::cpu
