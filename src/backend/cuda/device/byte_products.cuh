// Dot products of 8-bit integers, for a GEMV.
#pragma once

#include "block.cuh"

namespace fusile {

/// Adds the four products of the bytes in two words.
template <typename Left, typename Right>
__device__ i32 add_word_products(i32 sum, u32 left, u32 right) {
#define FUSILE_DP4A(types) asm("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right))
  if constexpr (kIsSigned<Left> && kIsSigned<Right>) {
    FUSILE_DP4A("s32.s32");
  } else if constexpr (kIsSigned<Left>) {
    FUSILE_DP4A("s32.u32");
  } else if constexpr (kIsSigned<Right>) {
    FUSILE_DP4A("u32.s32");
  } else {
    FUSILE_DP4A("u32.u32");
  }
#undef FUSILE_DP4A
  return sum;
}

template <typename Left, typename Right, int Width>
__device__ void add_byte_products(i32& sum, const Vector<Left, Width>& left, const Vector<Right, Width>& right) {
#pragma unroll
  for (int word = 0; word < Width / 4; ++word) {
    sum = add_word_products<Left, Right>(sum, as_words(left)[word], as_words(right)[word]);
  }
}

}  // namespace fusile
