// The online softmax, which takes its row a part at a time. What has been summed is kept relative to the row max so
// far, and is scaled down when that rises.
#pragma once

#include "fragments.cuh"

namespace fusile {

__device__ inline f32 minus_infinity() { return bitcast<f32>(0xff800000u); }

/// What to subtract from a row's logits. While all are -inf, their weights must be zero and not NaN.
__device__ inline f32 shift_for(f32 row_max) { return row_max == minus_infinity() ? 0.0f : row_max; }

/// Of some of a row's keys: the max, the sum of the weights, and `Width` columns of P·V.
template <int Width>
struct AttentionState {
  f32 row_max;
  f32 row_sum;
  Vector<f32, Width> sums;

  /// In the order of the parts, so that each run gives the same bits.
  template <int Count>
  static __device__ AttentionState join(const AttentionState (&parts)[Count]) {
    AttentionState whole{parts[0].row_max, 0.0f, {}};
#pragma unroll
    for (int n = 1; n < Count; ++n) whole.row_max = max(whole.row_max, parts[n].row_max);
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const f32 scale = fast_exp(parts[n].row_max - shift_for(whole.row_max));
      whole.row_sum = fma(scale, parts[n].row_sum, whole.row_sum);
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) whole.sums[lane] = fma(scale, parts[n].sums[lane], whole.sums[lane]);
    }
    return whole;
  }

  /// With all keys in. If every logit was -inf, the graph's own arithmetic has -inf - -inf in each weight.
  __device__ AttentionState completed() const {
    const f32 zero_or_nan = row_max - row_max;
    AttentionState whole{row_max, row_sum + zero_or_nan, sums};
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) whole.sums[lane] += zero_or_nan;
    return whole;
  }
};

/// A thread's part of the two rows that it has of a warp's fragments.
template <typename Sums>
struct OnlineSoftmax {
  Sums pv{};
  f32 row_maxima[2]{minus_infinity(), minus_infinity()};
  /// Of this thread's keys alone, until `join_row_sums`.
  f32 row_sums[2]{};

  /// Turns fragments of logits into weights.
  template <int Count>
  __device__ void weigh(f32 (&logits)[Count]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 row_max = row_maxima[half];
#pragma unroll
      for (int n = 2 * half; n < Count; n += 4) row_max = max(row_max, max(logits[n], logits[n + 1]));
      row_max = max(row_max, __shfl_xor_sync(~0u, row_max, 1));
      row_max = max(row_max, __shfl_xor_sync(~0u, row_max, 2));
      const f32 shift = shift_for(row_max);
      const f32 scale = fast_exp(row_maxima[half] - shift);
      row_maxima[half] = row_max;

      f32 pair_sums[2]{row_sums[half] * scale, 0.0f};
#pragma unroll
      for (int n = 0; n < Count / 2; ++n) {
        f32& logit = logits[n / 2 * 4 + 2 * half + n % 2];
        logit = fast_exp(logit - shift);
        pair_sums[n % 2] += logit;
      }
      row_sums[half] = pair_sums[0] + pair_sums[1];
#pragma unroll
      for (int n = 0; n < sizeof(Sums) / sizeof(f32) / 2; ++n) pv.sums[0][n / 2 * 4 + 2 * half + n % 2] *= scale;
    }
  }

  __device__ void join_row_sums() {
#pragma unroll
    for (f32& row_sum : row_sums) {
      row_sum += __shfl_xor_sync(~0u, row_sum, 1);
      row_sum += __shfl_xor_sync(~0u, row_sum, 2);
    }
  }
};

}  // namespace fusile
