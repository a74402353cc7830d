// Joins the partial results of the threads that share a row.
#pragma once

#include "block.cuh"

namespace fusile {

/// The value that the lane `distance` away holds. The whole warp must call it.
template <typename T>
__device__ T exchange(T value, int distance) {
  constexpr u32 kWholeWarp = 0xffffffff;
  if constexpr (sizeof(T) < sizeof(i32)) {
    return T(__shfl_xor_sync(kWholeWarp, i32(value), distance));
  } else {
    return __shfl_xor_sync(kWholeWarp, value, distance);
  }
}

/// A candidate of ArgMax or ArgMin.
template <typename T>
struct Extreme {
  T value;
  i64 position;
};

template <typename T>
__device__ Extreme<T> exchange(Extreme<T> extreme, int distance) {
  return {exchange(extreme.value, distance), exchange(extreme.position, distance)};
}

/// `Size` threads that lie `Stride` apart in the block. Both are powers of two. With a stride, neighbouring threads
/// belong to neighbouring rows. Every thread of the block must make every call.
template <int Size, int Stride>
struct Team {
  static constexpr int kSpan = Size * Stride;
  static_assert(Stride <= kWarpThreads && kSpan <= kBlockThreads);

  /// Gives each member the whole team's result.
  template <typename T, typename Combine>
  static __device__ T reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = Stride; distance < kSpan && distance < kWarpThreads; distance *= 2) {
      value = combine(value, exchange(value, distance));
    }
    if constexpr (kSpan > kWarpThreads) {
      T* const partial = reinterpret_cast<T*>(shared_memory);
      partial[threadIdx.x] = value;
      __syncthreads();
      const T* const first = partial + threadIdx.x / kSpan * kSpan + threadIdx.x % kWarpThreads;
      value = *first;
#pragma unroll
      for (int offset = kWarpThreads; offset < kSpan; offset += kWarpThreads) value = combine(value, first[offset]);
      // The next reduction writes to the same memory.
      __syncthreads();
    }
    return value;
  }

  /// The position of the team's extreme.
  template <typename T, typename Wins>
  static __device__ i64 find(T value, i64 position, Wins wins) {
    const auto better = [&](Extreme<T> a, Extreme<T> b) {
      return wins(b.value, b.position, a.value, a.position) ? b : a;
    };
    return reduce(Extreme<T>{value, position}, better).position;
  }
};

}  // namespace fusile
