// What every kernel uses: the block's shape and shared memory, and accesses of up to 16 bytes.
#pragma once

#include "fast.cuh"

namespace fusile {

// As in schedule.h.
constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 256;
constexpr int kVectorBytes = 16;

extern __shared__ __align__(kVectorBytes) u8 shared_memory[];

/// Programmatic dependent launch: the next kernel's blocks may start, and fetch their weights, while this one runs.
__device__ inline void admit_next_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Returns once the launches that this one depends on have ended. Before it, a thread may touch only read-only buffers.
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

template <int Width, typename T>
__device__ Vector<T, Width> repeated(T value) {
  Vector<T, Width> vector;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) vector[lane] = value;
  return vector;
}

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

/// As `load`, for a read-only buffer, ahead of `await_inputs`. The assembler would move an ordinary load of read-only
/// memory behind the wait. What is read only `Once` leaves the caches to other data, and to code.
template <int Width, bool Once = false, typename T>
__device__ Vector<T, Width> fetch(const T* address) {
  if constexpr (Once && sizeof(T) * Width == kVectorBytes) {
    Vector<u32, 4> words;
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(address), "l"(policy));
    return bitcast<Vector<T, Width>>(words);
  } else {
    // This hides where the address came from, and so that the memory is read-only.
    asm volatile("" : "+l"(address));
    __builtin_assume(__isGlobal(address));
    return load<Width>(address);
  }
}

__device__ inline void bring_into_cache(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Rounds each lane to a 16-bit float.
template <typename Half, int Width>
__device__ Vector<Half, Width> narrow(const Vector<f32, Width>& wide) {
  Vector<u32, Width / 2> words;
#pragma unroll
  for (int word = 0; word < Width / 2; ++word) words[word] = pack<Half>(wide[2 * word], wide[2 * word + 1]);
  return bitcast<Vector<Half, Width>>(words);
}

/// `cast<f32>` of each lane, in one instruction for each.
template <typename Half, int Width>
__device__ Vector<f32, Width> widen(const Vector<Half, Width>& halves) {
  Vector<f32, Width> wide;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    if constexpr (kSame<Half, bf16> && Width > 1) {
      const u32 word = as_words(halves)[lane / 2];
      wide[lane] = bitcast<f32>(lane % 2 == 0 ? word << 16 : word & 0xffff0000);
    } else {
      wide[lane] = widen(halves[lane]);
    }
  }
  return wide;
}

}  // namespace fusile
