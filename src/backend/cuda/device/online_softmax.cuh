// A softmax that takes its row a part at a time. What has been summed is kept relative to the peak so far, and is
// scaled down when that rises.
#pragma once

#include "fragments.cuh"

namespace fusile {

__device__ inline f32 minus_infinity() { return bitcast<f32>(0xff800000u); }

/// What to subtract from a row's logits. While all are -inf, their weights must be zero and not NaN.
__device__ inline f32 shift_for(f32 peak) { return peak == minus_infinity() ? 0.0f : peak; }

/// Of some of a row's keys: the peak, the sum of the weights, and `Width` columns of their product with the values.
template <int Width>
struct Mixture {
  f32 peak;
  f32 total;
  Vector<f32, Width> sums;

  /// In the order of the parts, so that each run gives the same bits.
  template <int Count>
  static __device__ Mixture join(const Mixture (&parts)[Count]) {
    Mixture whole{parts[0].peak, 0.0f, {}};
#pragma unroll
    for (int n = 1; n < Count; ++n) whole.peak = max(whole.peak, parts[n].peak);
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const f32 scale = fast_exp(parts[n].peak - shift_for(whole.peak));
      whole.total = fma(scale, parts[n].total, whole.total);
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) whole.sums[lane] = fma(scale, parts[n].sums[lane], whole.sums[lane]);
    }
    return whole;
  }

  /// With all keys in. If every logit was -inf, the graph's own arithmetic has -inf - -inf in each weight.
  __device__ Mixture completed() const {
    const f32 zero_or_nan = peak - peak;
    Mixture whole{peak, total + zero_or_nan, sums};
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) whole.sums[lane] += zero_or_nan;
    return whole;
  }
};

/// A thread's part of the two rows that it has of a warp's fragments.
template <typename Sums>
struct OnlineSoftmax {
  Sums mixed{};
  f32 peaks[2]{minus_infinity(), minus_infinity()};
  /// Of this thread's keys alone, until `join_totals`.
  f32 totals[2]{};

  /// Turns fragments of logits into weights.
  template <int Count>
  __device__ void weigh(f32 (&logits)[Count]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 peak = peaks[half];
#pragma unroll
      for (int n = 2 * half; n < Count; n += 4) peak = max(peak, max(logits[n], logits[n + 1]));
      peak = max(peak, __shfl_xor_sync(~0u, peak, 1));
      peak = max(peak, __shfl_xor_sync(~0u, peak, 2));
      const f32 shift = shift_for(peak);
      const f32 scale = fast_exp(peaks[half] - shift);
      peaks[half] = peak;

      f32 pair_totals[2]{totals[half] * scale, 0.0f};
#pragma unroll
      for (int n = 0; n < Count / 2; ++n) {
        f32& logit = logits[n / 2 * 4 + 2 * half + n % 2];
        logit = fast_exp(logit - shift);
        pair_totals[n % 2] += logit;
      }
      totals[half] = pair_totals[0] + pair_totals[1];
#pragma unroll
      for (int n = 0; n < sizeof(Sums) / sizeof(f32) / 2; ++n) mixed.sums[0][n / 2 * 4 + 2 * half + n % 2] *= scale;
    }
  }

  __device__ void join_totals() {
#pragma unroll
    for (f32& total : totals) {
      total += __shfl_xor_sync(~0u, total, 1);
      total += __shfl_xor_sync(~0u, total, 2);
    }
  }
};

}  // namespace fusile
