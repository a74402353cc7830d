// What every kernel uses: the block's shape and shared memory, and accesses of up to 16 bytes.
#pragma once

#include "scalar.cuh"

namespace fusile {

// As in schedule.h.
constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 256;
constexpr int kVectorBytes = 16;

extern __shared__ __align__(kVectorBytes) u8 shared_memory[];

/// Lets the blocks of the next launch take their places, and fetch their weights, while this one still runs.
__device__ inline void admit_next_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Returns once the launches that this one depends on have ended. Before it, a thread may only read settled buffers.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Neighbouring elements. One that is larger than the widest access takes several.
template <typename T, int Width>
struct alignas(sizeof(T) * Width < kVectorBytes ? sizeof(T) * Width : kVectorBytes) Vector {
  T lanes[Width];

  __device__ T& operator[](int lane) { return lanes[lane]; }
  __device__ const T& operator[](int lane) const { return lanes[lane]; }
};

/// The same bytes as whole words. Copied as its lanes, a vector of narrow elements takes a register for each.
template <typename T, int Width>
__device__ auto as_words(const Vector<T, Width>& vector) {
  if constexpr (sizeof(T) < sizeof(u32) && sizeof(vector) >= sizeof(u32)) {
    return bitcast<Vector<u32, sizeof(vector) / sizeof(u32)>>(vector);
  } else {
    return vector;
  }
}

// The address is aligned as the vector is.
template <int Width, typename T>
__device__ Vector<T, Width> load(const T* address) {
  using Words = decltype(as_words(Vector<T, Width>{}));
  return bitcast<Vector<T, Width>>(*reinterpret_cast<const Words*>(address));
}
template <int Width, typename T>
__device__ void store(T* address, const Vector<T, Width>& vector) {
  *reinterpret_cast<decltype(as_words(vector))*>(address) = as_words(vector);
}

}  // namespace fusile
