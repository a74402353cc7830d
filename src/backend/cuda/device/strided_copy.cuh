// The whole kernel that copies between arrays of any strides.
#pragma once

#include "scalar.cuh"

namespace fusile {

// As in strided_copy.cpp.
constexpr int kMaxAxes = 16;

/// The strides count bytes.
struct CopyAxis {
  i64 words;
  i64 to_stride;
  i64 from_stride;
};

struct CopyPlan {
  u8* to;
  const u8* from;
  i64 words;
  i32 word_bytes;
  i32 rank;
  /// Innermost first.
  CopyAxis axes[kMaxAxes];
};

template <typename Word>
__device__ void copy_word(u8* to, const u8* from) {
  *reinterpret_cast<Word*>(to) = *reinterpret_cast<const Word*>(from);
}

extern "C" __global__ void fusile_strided_copy(const __grid_constant__ CopyPlan plan) {
  const i64 threads = i64(gridDim.x) * blockDim.x;
  for (i64 word = i64(blockIdx.x) * blockDim.x + threadIdx.x; word < plan.words; word += threads) {
    u8* to = plan.to;
    const u8* from = plan.from;
    u64 rest = word;
    for (int axis = 0; axis < plan.rank; ++axis) {
      const i64 index = rest % u64(plan.axes[axis].words);
      rest /= u64(plan.axes[axis].words);
      to += index * plan.axes[axis].to_stride;
      from += index * plan.axes[axis].from_stride;
    }
    switch (plan.word_bytes) {
      case 1: copy_word<u8>(to, from); break;
      case 2: copy_word<u16>(to, from); break;
      case 4: copy_word<u32>(to, from); break;
      case 8: copy_word<u64>(to, from); break;
      default: copy_word<uint4>(to, from);
    }
  }
}

}  // namespace fusile
