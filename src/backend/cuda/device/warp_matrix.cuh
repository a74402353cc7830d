// The matrix instructions of one warp, on sm_80 and later.
#pragma once

#include "block.cuh"

namespace fusile {

/// Loads four blocks of 8 × 8 16-bit elements from shared memory. Each lane gives the address of one line of one block.
template <bool Transposed>
__device__ void load_matrices(u32 (&blocks)[4], u32 line_address) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
                 : "r"(line_address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
                 : "r"(line_address)
                 : "memory");
  }
}

/// sums[16 × 8] += a[16 × 16] · b[16 × 8], spread over the warp. A lane has four of the sums. Elements of float32 are
/// taken as TF32, and the depth is then 8.
template <typename T>
__device__ void multiply_fragments(f32* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
#define FUSILE_MMA(shape, type)                                                  \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type           \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (kSame<T, f32>) {
    FUSILE_MMA("m16n8k8", "tf32");
  } else if constexpr (kSame<T, f16>) {
    FUSILE_MMA("m16n8k16", "f16");
  } else {
    FUSILE_MMA("m16n8k16", "bf16");
  }
#undef FUSILE_MMA
}

/// The same for 8-bit integers, with a depth of 32. The sums wrap.
template <typename Left, typename Right>
__device__ void multiply_bytes(i32* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
#define FUSILE_MMA(types)                                                        \
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." types                    \
               ".s32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (kIsSigned<Left> && kIsSigned<Right>) {
    FUSILE_MMA("s8.s8");
  } else if constexpr (kIsSigned<Left>) {
    FUSILE_MMA("s8.u8");
  } else if constexpr (kIsSigned<Right>) {
    FUSILE_MMA("u8.s8");
  } else {
    FUSILE_MMA("u8.u8");
  }
#undef FUSILE_MMA
}

}  // namespace fusile
