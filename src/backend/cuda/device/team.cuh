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

template <typename T, int Width>
__device__ Vector<T, Width> exchange(Vector<T, Width> vector, int distance) {
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) vector[lane] = exchange(vector[lane], distance);
  return vector;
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
///
/// A team that spans several warps needs `Stride` values for each warp of the block, at `offset` in shared memory.
/// They are still being read when the call returns.
template <int Size, int Stride>
struct Team {
  static constexpr int kSpan = Size * Stride;
  static constexpr int kWarps = kSpan / kWarpThreads;
  static_assert(Stride <= kWarpThreads);

  /// Gives each member the whole team's result.
  template <typename T, typename Combine>
  static __device__ T reduce(T value, int offset, Combine combine) {
#pragma unroll
    for (int distance = Stride; distance < kSpan && distance < kWarpThreads; distance *= 2) {
      value = combine(value, exchange(value, distance));
    }
    if constexpr (kWarps > 1) {
      T* const partial =
          reinterpret_cast<T*>(shared_memory + offset) + threadIdx.x / kSpan * kWarps * Stride + threadIdx.x % Stride;
      if (threadIdx.x % kWarpThreads < Stride) partial[threadIdx.x % kSpan / kWarpThreads * Stride] = value;
      __syncthreads();
      value = *partial;
#pragma unroll
      for (int warp = 1; warp < kWarps; ++warp) value = combine(value, partial[warp * Stride]);
    }
    return value;
  }

  /// The same for each of several rows.
  template <typename T, int Width, typename Combine>
  static __device__ Vector<T, Width> reduce_lanes(Vector<T, Width> vector, int offset, Combine combine) {
    return reduce(vector, offset, [&](Vector<T, Width> a, const Vector<T, Width>& b) {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) a[lane] = combine(a[lane], b[lane]);
      return a;
    });
  }

  /// The position of the team's extreme.
  template <typename T, typename Wins>
  static __device__ i64 find(T value, i64 position, int offset, Wins wins) {
    const auto better = [&](Extreme<T> a, Extreme<T> b) {
      return wins(b.value, b.position, a.value, a.position) ? b : a;
    };
    return reduce(Extreme<T>{value, position}, offset, better).position;
  }
};

/// An online softmax: the max of a thread's elements and the sum of their exponentials, in one pass.
class RunningSoftmax {
 public:
  template <int Width>
  __device__ void add(const Vector<f32, Width>& elements) {
    const f32 earlier_base = base();
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) max_ = max(max_, elements[lane]);
    f32 more = -0.0f;
    f32 more_below = 0;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      const f32 weight = fast_exp(elements[lane] - base());
      more += weight;
      if (elements[lane] < base()) more_below += weight;
    }
    const f32 scale = fast_exp(earlier_base - base());
    below_ = (earlier_base < base() ? sum_ * scale : below_) + more_below;
    sum_ = fmaf(sum_, scale, more);
  }

  [[nodiscard]] __device__ f32 running_max() const { return max_; }
  /// The sum of exp(x - shift).
  [[nodiscard]] __device__ f32 sum(f32 shift) const { return sum_ * expf(base() - shift); }
  /// The same, over the x that are less than the max of the whole row. It costs nothing unless it is called.
  [[nodiscard]] __device__ f32 sum_below(f32 row_max) const { return base() < row_max ? sum(row_max) : below_; }

 private:
  /// What the sum is relative to. It is finite, so that only the final shift can make a NaN of an infinity.
  [[nodiscard]] __device__ f32 base() const {
    constexpr f32 kLargest = 0x1.fffffep127f;
    return fminf(fmaxf(max_, -kLargest), kLargest);
  }

  f32 max_ = bitcast<f32>(0xff800000u);
  f32 sum_ = 0;
  f32 below_ = 0;
};

}  // namespace fusile
