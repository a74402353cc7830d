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

/// The tensor cores would cut off the low bits, which shrinks every sum.
__device__ inline void round_to_tf32(u32& word) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(bitcast<f32>(word)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(bitcast<f32>(word)));
#endif
}

template <int Width>
__device__ Vector<f32, Width> in_tf32(Vector<f32, Width> lanes) {
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    u32 word = bitcast<u32>(lanes[lane]);
    round_to_tf32(word);
    lanes[lane] = bitcast<f32>(word);
  }
  return lanes;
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

/// The same for float64, with a depth of 4. Only Hopper's larger instruction reaches its full rate.
__device__ inline void multiply_doubles(f64* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
  const auto joined = [](u32 low, u32 high) { return bitcast<f64>(u64(high) << 32 | low); };
  const f64 left[]{joined(a[0], a[1]), joined(a[2], a[3])};
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
               : "d"(left[0]), "d"(left[1]), "d"(joined(b_low, b_high)));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
                 : "d"(left[half]), "d"(joined(b_low, b_high)));
  }
#endif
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
