// The sums of a product with few rows. Each thread has a share of the depth for several rows and columns.
#pragma once

#include "team.cuh"

namespace fusile {

/// For lanes that run along the depth.
template <typename T, int Width>
__device__ void add_products(T* sum, const Vector<T, Width>& left, const Vector<T, Width>& right) {
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) *sum = fma(left[lane], right[lane], *sum);
}

/// For lanes that run along the columns.
template <typename T, int Width>
__device__ void add_multiples(T* sums, const Vector<T, 1>& left, const Vector<T, Width>& right) {
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) sums[lane] = fma(left[0], right[lane], sums[lane]);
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
