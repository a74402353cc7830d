// The two products of attention, for a warp's 16 rows: by mma.sync, or with the other warps of its warpgroup by wgmma.
// Either way the sums lie as fragments.cuh says, and the weights go from the first to the second in registers.
#pragma once

#include "hopper.cuh"

namespace fusile {

struct WarpProducts {
  static __device__ void publish_tiles() {}

  template <typename Queries, typename Keys, int Count>
  __device__ void score(f32 (&scores)[Count], Queries queries, i32 first_row, Keys keys, i32 first_key) const {
    const int quarter = threadIdx.x % kWarpThreads / 8;
#pragma unroll
    for (int depth = 0; depth < Queries::kDepth; depth += 16) {
      u32 left[4];
      queries.load_blocks(left, first_row + quarter % 2 * 8, depth + quarter / 2 * 8);
      add_step(scores, left, keys, first_key, depth);
    }
  }

  template <typename Values, int Count, int Steps>
  __device__ void mix(f32 (&sums)[Count], const u32 (&weights)[Steps][4], Values values, i32 first_key) const {
#pragma unroll
    for (int step = 0; step < Steps; ++step) add_step(sums, weights[step], values, 0, first_key + step * 16);
  }

 private:
  template <typename Right, int Count>
  static __device__ void add_step(f32 (&sums)[Count], const u32 (&left)[4], Right right, i32 first_column, i32 depth) {
    const int quarter = threadIdx.x % kWarpThreads / 8;
#pragma unroll
    for (int n = 0; n < Count; n += 8) {
      u32 blocks[4];
      right.load_blocks(blocks, first_column + 2 * n + quarter / 2 * 8, depth + quarter % 2 * 8);
      multiply_fragments<typename Right::Element>(sums + n, left, blocks[0], blocks[1]);
      multiply_fragments<typename Right::Element>(sums + n + 4, left, blocks[2], blocks[3]);
    }
  }
};

/// The members issue one wgmma each.
template <typename MultiplyKeys, typename MultiplyValues>
struct WarpgroupProducts {
  MultiplyKeys multiply_keys;
  MultiplyValues multiply_values;

  static __device__ void publish_tiles() { fence_engines(); }

  template <typename Queries, typename Keys, int Count>
  __device__ void score(f32 (&scores)[Count], Queries queries, i32 first_row, Keys keys, i32) const {
    pin(scores);
    begin_products();
#pragma unroll
    for (int depth = 0; depth < Queries::kDepth; depth += 16) {
      multiply_keys(scores, queries.descriptor(first_row / 64 * 64, depth), keys.descriptor(0, depth));
    }
    complete(scores);
  }

  template <typename Values, int Count, int Steps>
  __device__ void mix(f32 (&sums)[Count], u32 (&weights)[Steps][4], Values values, i32) const {
    pin(sums);
#pragma unroll
    for (int n = 0; n < 4 * Steps; ++n) asm volatile("" : "+r"(weights[n / 4][n % 4])::"memory");
    begin_products();
#pragma unroll
    for (int step = 0; step < Steps; ++step) multiply_values(sums, weights[step], values.descriptor(0, step * 16));
    complete(sums);
  }

 private:
  template <int Count>
  static __device__ void complete(f32 (&sums)[Count]) {
    commit_products();
    await_products<0>();
    pin(sums);
  }
};

template <typename MultiplyKeys, typename MultiplyValues>
__device__ auto warpgroup_products(MultiplyKeys keys, MultiplyValues values) {
  return WarpgroupProducts<MultiplyKeys, MultiplyValues>{keys, values};
}

}  // namespace fusile
