// Three ways to multiply a warp's 16 rows by a tile in shared memory. All leave their sums as fragments.cuh says, and
// take their left operand from a tile or from such sums. So one product feeds the next in registers.
#pragma once

#include "hopper.cuh"

namespace fusile {

/// Rounds fragments of sums to those of a left operand, for 16 steps of the depth each.
template <typename Half, int Count>
__device__ void pack_fragments(u32 (&packed)[Count / 8][4], const f32 (&sums)[Count]) {
#pragma unroll
  for (int n = 0; n < Count; n += 2) packed[n / 8][n % 8 / 2] = pack<Half>(sums[n], sums[n + 1]);
}

/// By mma.sync.
struct WarpProduct {
  template <int Count, typename Left, typename Right>
  __device__ void add_tile(f32 (&sums)[Count], Left left, i32 first_row, Right right, i32 first_column) const {
    const int quarter = threadIdx.x % kWarpThreads / 8;
#pragma unroll
    for (int depth = 0; depth < Left::kDepth; depth += 16) {
      u32 blocks[4];
      left.load_blocks(blocks, first_row + quarter % 2 * 8, depth + quarter / 2 * 8);
      add_step(sums, blocks, right, first_column, depth);
    }
  }

  template <int Count, int LeftCount, typename Right>
  __device__ void add_fragments(f32 (&sums)[Count], const f32 (&left)[LeftCount], Right right, i32 first_depth) const {
    u32 packed[LeftCount / 8][4];
    pack_fragments<typename Right::Element>(packed, left);
#pragma unroll
    for (int step = 0; step < LeftCount / 8; ++step) add_step(sums, packed[step], right, 0, first_depth + step * 16);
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

/// Keeps the compiler from moving the packing of a left operand behind the point where wgmma takes it.
template <int Steps>
__device__ void pin(u32 (&packed)[Steps][4]) {
#pragma unroll
  for (int n = 0; n < 4 * Steps; ++n) asm volatile("" : "+r"(packed[n / 4][n % 4])::"memory");
}

/// Makes a left operand that stays the same throughout a loop seem to change with `step`. NVRTC 13.0 otherwise takes it
/// for dead after its wgmma, and gives its registers to the next. Only the compiler doubts that `blockIdx.z` is zero.
template <int Steps>
__device__ void renew(u32 (&packed)[Steps][4], u32 step) {
#pragma unroll
  for (int n = 0; n < 4 * Steps; ++n) packed[n / 4][n % 4] ^= blockIdx.z * step;
}

/// By wgmma, with the other warps of the warpgroup, and so always by the whole right tile. Unless it `Accumulates`, the
/// sums are taken for zeros.
template <bool Accumulates, typename Multiply>
struct WarpgroupProduct {
  Multiply multiply;

  template <int Count, typename Left, typename Right>
  __device__ void start_tile(f32 (&sums)[Count], Left left, i32 first_row, Right right) const {
#pragma unroll
    for (int depth = 0; depth < Left::kDepth; depth += 16) {
      multiply(sums, left.descriptor(first_row, depth), right.descriptor(0, depth), Accumulates || depth > 0);
    }
  }

  template <int Count, int Steps, typename Right>
  __device__ void start_packed(f32 (&sums)[Count], const u32 (&left)[Steps][4], Right right) const {
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      multiply(sums, left[step], right.descriptor(0, step * 16), Accumulates || step > 0);
    }
  }

  template <int Count, typename Left, typename Right>
  __device__ void add_tile(f32 (&sums)[Count], Left left, i32 first_row, Right right, i32) const {
    pin(sums);
    begin_products();
    start_tile(sums, left, first_row / 64 * 64, right);
    complete(sums);
  }

  template <int Count, int LeftCount, typename Right>
  __device__ void add_fragments(f32 (&sums)[Count], const f32 (&left)[LeftCount], Right right, i32) const {
    u32 packed[LeftCount / 8][4];
    pack_fragments<typename Right::Element>(packed, left);
    if constexpr (!Accumulates) renew(packed, right.address);
    pin(sums);
    pin(packed);
    begin_products();
    start_packed(sums, packed, right);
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

/// In float32, by multiply-adds, four steps of the depth at a time.
struct FloatProduct {
  template <int Count, typename Left, typename Right>
  __device__ void add_tile(f32 (&sums)[Count], Left left, i32 first_row, Right right, i32 first_column) const {
    const i32 row = first_row + threadIdx.x % kWarpThreads / 4;
#pragma unroll 2
    for (i32 depth = 0; depth < Left::kDepth; depth += 4) {
      const Four rows[2]{read_depth(left, row, depth), read_depth(left, row + 8, depth)};
      add_step(sums, rows, right, first_column, depth);
    }
  }

  template <int Count, int LeftCount, typename Right>
  __device__ void add_fragments(f32 (&sums)[Count], const f32 (&left)[LeftCount], Right right, i32 first_depth) const {
    // Of a fragment's eight columns, two of the row's lanes hold the first four and two the others.
#pragma unroll 1
    for (i32 pair = 0; pair < 2; ++pair) {
#pragma unroll
      for (int first = 0; first < LeftCount; first += 4) {
        Four rows[2];
#pragma unroll
        for (int n = 0; n < 8; ++n) {
          rows[n / 4][n % 4] = __shfl_sync(~0u, left[first + n / 4 * 2 + n % 2], 2 * pair + n % 4 / 2, 4);
        }
        add_step(sums, rows, right, 0, first_depth + 2 * first + 4 * pair);
      }
    }
  }

 private:
  using Four = Vector<f32, 4>;

  template <typename Tile>
  static __device__ Four read_depth(Tile tile, i32 outer, i32 depth) {
    if constexpr (Tile::kAlongDepth) return load<4>(tile.at(outer, depth));
    return {*tile.at(outer, depth), *tile.at(outer, depth + 1), *tile.at(outer, depth + 2), *tile.at(outer, depth + 3)};
  }

  template <typename Right, int Count>
  static __device__ void add_step(f32 (&sums)[Count], const Four (&rows)[2], Right right, i32 first_column, i32 depth) {
#pragma unroll
    for (int first = 0; first < Count; first += 4) {
      const i32 column = first_column + 2 * first + threadIdx.x % 4 * 2;
      Four columns[2];
#pragma unroll
      for (int n = 0; n < (Right::kAlongDepth ? 2 : 4); ++n) {
        if constexpr (Right::kAlongDepth) {
          columns[n] = read_depth(right, column + n, depth);
        } else {
          const Vector<f32, 2> pair = load<2>(right.at(column, depth + n));
          columns[0][n] = pair[0];
          columns[1][n] = pair[1];
        }
      }
#pragma unroll
      for (int n = 0; n < 16; ++n) {
        sums[first + n % 4] = fma(rows[n % 4 / 2][n / 4], columns[n % 2][n / 4], sums[first + n % 4]);
      }
    }
  }
};

}  // namespace fusile
