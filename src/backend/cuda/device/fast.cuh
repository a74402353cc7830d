// The functions that backend/gpu/shortcuts.h asks for, on the special function unit. Their errors are below the
// rounding to a 16-bit float. NaN and infinity come out as from the exact ones.
#pragma once

#include "scalar.cuh"

namespace fusile {

constexpr f32 kLog2E = 1.44269504f;

/// Gives zero below the normal range.
__device__ inline f32 fast_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ inline f32 fast_exp(f32 x) { return fast_exp2(x * kLog2E); }

__device__ inline f32 fast_log(f32 x) {
  asm("lg2.approx.f32 %0, %0;" : "+f"(x));
  return x * (1 / kLog2E);
}

__device__ inline f32 fast_tanh(f32 x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// atanh(erf(x)) is nearly a cubic. The fit errs by under 1e-4, relatively; beyond the clamp it would turn back.
__device__ inline f32 fast_erf(f32 x) {
  const f32 square = fminf(x * x, 25.0f);
  return fast_tanh(x * fmaf(fmaf(-0.0017003069f, square, 0.10382559f), square, 1.128276f));
}

__device__ inline f32 fast_sqrt(f32 x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ inline f32 fast_rsqrt(f32 x) {
  asm("rsqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Takes what is below the normal range for zero, both in `x` and in the result.
__device__ inline f32 fast_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// For the whole range. Where the divisor stays the same, a quotient costs two multiplications.
__device__ inline f32 fast_divide(f32 dividend, f32 divisor) {
  const f32 scale = fabsf(divisor) > 0x1p126f ? 0.25f : fabsf(divisor) < 0x1p-126f ? 0x1p24f : 1.0f;
  return dividend * scale * fast_reciprocal(divisor * scale);
}

/// The bits `(word & mask) | rest`. With two constants the assembler would take two instructions.
__device__ inline f32 fast_float_from_fields(u32 word, u32 mask, u32 rest) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(rest));
  return bitcast<f32>(word);
}

}  // namespace fusile
