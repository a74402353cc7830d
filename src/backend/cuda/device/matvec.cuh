// The sums of a GEMV. Each thread has a share of the depth for several rows and columns.
#pragma once

#include "block.cuh"

namespace fusile {

/// Adds the four products of the bytes in two words.
template <typename Left, typename Right>
__device__ i32 add_byte_products(i32 sum, u32 left, u32 right) {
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

/// For lanes that run along the depth.
template <typename T, typename Left, typename Right, int Width>
__device__ void add_products(T* sum, const Vector<Left, Width>& left, const Vector<Right, Width>& right) {
  if constexpr (sizeof(Left) == 1 && Width >= 4) {
#pragma unroll
    for (int word = 0; word < Width / 4; ++word) {
      *sum = add_byte_products<Left, Right>(*sum, as_words(left)[word], as_words(right)[word]);
    }
  } else {
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) *sum = fma(T(left[lane]), T(right[lane]), *sum);
  }
}

/// The same where the right operand's lanes still lack their common `scale`.
template <typename T, int Width>
__device__ void add_products(T* sum, const Vector<T, Width>& left, const Vector<T, Width>& right, T scale) {
  T unscaled = left[0] * right[0];
#pragma unroll
  for (int lane = 1; lane < Width; ++lane) unscaled = fma(left[lane], right[lane], unscaled);
  *sum = fma(unscaled, scale, *sum);
}

/// For lanes that run along the columns.
template <typename T, typename Left, typename Right, int Width>
__device__ void add_multiples(T* sums, const Vector<Left, 1>& left, const Vector<Right, Width>& right) {
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) sums[lane] = fma(T(left[0]), T(right[lane]), sums[lane]);
}

/// `Count` sums of each thread, which are added up over a `Team<Size, Stride>`. That takes shared memory from `Offset`
/// on: `Count` values for each team, and for each warp that it spans.
template <typename T, int Count, int Size, int Stride, int Offset>
struct TeamSums {
  T own[Count] = {};

  /// For all threads of the block.
  __device__ void join() {
    fold<Count, (kSpan < kWarpThreads ? kSpan : kWarpThreads) / 2>(0, true);
    __syncthreads();
  }

  /// After `join`, for any thread.
  [[nodiscard]] __device__ T total(int team, int position) const {
    T sum = partial(team, 0)[position];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) sum += partial(team, warp)[position];
    return sum;
  }

 private:
  static constexpr int kSpan = Size * Stride;
  static constexpr int kWarps = (kSpan + kWarpThreads - 1) / kWarpThreads;

  static __device__ T* partial(int team, int warp) {
    return reinterpret_cast<T*>(shared_memory + Offset) + (team * kWarps + warp) * Count;
  }

  /// Of two lanes, each takes over half of the sums from `first` on. So there is about one shuffle for each sum in all,
  /// and not one for each sum and distance.
  template <int Left, int Distance>
  __device__ void fold(int first, bool writes) {
    const bool is_upper = (threadIdx.x & Distance) != 0;
    if constexpr (Distance < Stride) {
      T* const to = partial(threadIdx.x / kSpan * Stride + threadIdx.x % Stride, threadIdx.x % kSpan / kWarpThreads);
#pragma unroll
      for (int n = 0; n < Left; ++n) {
        if (writes) to[first + n] = own[n];
      }
    } else if constexpr (Left % 2 == 0) {
#pragma unroll
      for (int n = 0; n < Left / 2; ++n) {
        const T lower = own[n];
        const T upper = own[n + Left / 2];
        own[n] = (is_upper ? upper : lower) + exchange(is_upper ? lower : upper, Distance);
      }
      fold<Left / 2, Distance / 2>(first + (is_upper ? Left / 2 : 0), writes);
    } else {
#pragma unroll
      for (int n = 0; n < Left; ++n) own[n] += exchange(own[n], Distance);
      fold<Left, Distance / 2>(first, writes && !is_upper);
    }
  }
};

}  // namespace fusile
