// The running combination of a row, which a team of neighbouring threads goes through in steps.
#pragma once

#include "block.cuh"

namespace fusile {

/// The value of lane `source`. The whole warp must call it.
template <typename T>
__device__ T from_lane(T value, int source) {
  constexpr u32 kWholeWarp = 0xffffffff;
  if constexpr (sizeof(T) < sizeof(i32)) {
    return T(__shfl_sync(kWholeWarp, i32(value), source));
  } else {
    return __shfl_sync(kWholeWarp, value, source);
  }
}

/// Combines the values of the team up to this member with `carry`, and adds all of them to `carry`.
template <int Size, typename T, typename Combine>
__device__ T scan_step(T value, T& carry, const Combine& combine) {
  if constexpr (Size == 1) return carry = combine(carry, value);
  const int lane = threadIdx.x % kWarpThreads;
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    const T earlier = from_lane(value, lane - distance);
    if (lane >= distance) value = combine(earlier, value);
  }
  T before = carry;
  if constexpr (Size == kWarpThreads) {
    carry = combine(carry, from_lane(value, kWarpThreads - 1));
  } else {
    T* const totals = reinterpret_cast<T*>(shared_memory);
    if (lane == kWarpThreads - 1) totals[threadIdx.x / kWarpThreads] = value;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < Size / kWarpThreads; ++warp) {
      if (warp == threadIdx.x / kWarpThreads) before = carry;
      carry = combine(carry, totals[warp]);
    }
    __syncthreads();
  }
  return combine(before, value);
}

/// `Size` is 1, a warp or the block. Calls `write(position, value)` with the running combination of `read(position)`.
template <int Size, typename Index, typename T, typename Read, typename Write, typename Combine>
__device__ void scan(Index length, T identity, const Read& read, const Write& write, const Combine& combine) {
  // So many reads are in flight at once.
  constexpr int kSteps = 4;
  T carry = identity;
  for (i64 start = 0; start < length; start += kSteps * Size) {
    const i64 first = start + threadIdx.x % Size;
    T values[kSteps];
#pragma unroll
    for (int n = 0; n < kSteps; ++n) values[n] = first + n * Size < length ? read(Index(first + n * Size)) : identity;
#pragma unroll
    for (int n = 0; n < kSteps; ++n) {
      const T running = scan_step<Size>(values[n], carry, combine);
      if (first + n * Size < length) write(Index(first + n * Size), running);
    }
  }
}

}  // namespace fusile
