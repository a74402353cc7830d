// What NVRTC declares by itself. This precedes every kernel, and its `asm` is translated as the kernel's is.

#define __device__
#define __host__
#define __global__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? void() : __trap())
#define memcpy __builtin_memcpy
#define memset __builtin_memset

using size_t = decltype(sizeof(0));

static const emulator::Index& threadIdx = emulator::emulator_registers.thread;
static const emulator::Index& blockIdx = emulator::emulator_registers.block;
static const emulator::Index& blockDim = emulator::emulator_registers.block_size;
static const emulator::Index& gridDim = emulator::emulator_registers.grid_size;
constexpr int warpSize = 32;

#define EMULATOR_VECTORS(name, T)                    \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(float, float)

namespace emulator {

template <auto Kernel>
struct Caller;

template <typename... Parameters, void (*Kernel)(Parameters...)>
struct Caller<Kernel> {
  static constexpr unsigned kBytes[] = {sizeof(Parameters)..., 0};

  explicit Caller(int, const Parameters&... arguments) { Kernel(arguments...); }
  // Braces evaluate from left to right.
  static void call(void* const* arguments) { Caller{0, *static_cast<const Parameters*>(*arguments++)...}; }
};

template <typename T>
constexpr unsigned kAlignmentOfTarget = 1;
template <typename T>
constexpr unsigned kAlignmentOfTarget<T*> = __alignof__(T);

/// Every vector access goes through a `reinterpret_cast`. The host would forgive a misaligned one.
template <typename To, typename From>
__attribute__((always_inline)) inline To aligned_cast(From&& from) {
  if constexpr (kAlignmentOfTarget<To> > 1) {
    if (size_t(from) % kAlignmentOfTarget<To> != 0) emulator_misaligned((const void*)from, kAlignmentOfTarget<To>);
  }
  return (To)from;
}

}  // namespace emulator

#define reinterpret_cast ::emulator::aligned_cast

// Barriers. As a macro, each use is an instruction of its own, so that divergence shows.

#define __syncthreads() ({ asm("bar.sync 0;"); })
#define EMULATOR_BARRIER(name, operation)                                                 \
  inline int __syncthreads_##name(int predicate) {                                        \
    asm("bar.red." operation " %0, 0, %1;" : "=r"(predicate) : "r"(int(predicate != 0))); \
    return predicate;                                                                     \
  }
EMULATOR_BARRIER(count, "popc.u32")
EMULATOR_BARRIER(and, "and.pred")
EMULATOR_BARRIER(or, "or.pred")

inline void __syncwarp(unsigned mask = ~0u) { asm("bar.warp.sync %0;" ::"r"(mask)); }
inline void __nanosleep(unsigned) { asm("nanosleep.u32 0;"); }
inline void __threadfence() { __nanosleep(0); }
inline void __threadfence_block() { __nanosleep(0); }
inline void __threadfence_system() { __nanosleep(0); }
inline void __trap() { asm("trap;"); }

// Warps.

#define EMULATOR_SHUFFLE(name, mode, last_lane)                                                            \
  template <typename T>                                                                                    \
  auto name(unsigned mask, T value, int lane, int width = warpSize) {                                      \
    auto promoted = +value;                                                                                \
    const int limits = (warpSize - width) << 8 | last_lane;                                                \
    for (unsigned* word = (unsigned*)&promoted; word != (unsigned*)(&promoted + 1); ++word) {              \
      asm("shfl.sync." mode ".b32 %0, %0, %1, %2, %3;" : "+r"(*word) : "r"(lane), "r"(limits), "r"(mask)); \
    }                                                                                                      \
    return promoted;                                                                                       \
  }
EMULATOR_SHUFFLE(__shfl_sync, "idx", 31)
EMULATOR_SHUFFLE(__shfl_xor_sync, "bfly", 31)
EMULATOR_SHUFFLE(__shfl_down_sync, "down", 31)
EMULATOR_SHUFFLE(__shfl_up_sync, "up", 0)

#define EMULATOR_ACROSS_WARP(name, instruction, T)             \
  inline T name(unsigned mask, T value) {                      \
    asm(instruction " %0, %0, %1;" : "+r"(value) : "r"(mask)); \
    return value;                                              \
  }
EMULATOR_ACROSS_WARP(__ballot_sync, "vote.sync.ballot.b32", unsigned)
EMULATOR_ACROSS_WARP(__all_sync, "vote.sync.all.pred", int)
EMULATOR_ACROSS_WARP(__any_sync, "vote.sync.any.pred", int)
EMULATOR_ACROSS_WARP(__match_any_sync, "match.any.sync.b32", unsigned)
EMULATOR_ACROSS_WARP(__reduce_add_sync, "redux.sync.add.s32", int)
EMULATOR_ACROSS_WARP(__reduce_add_sync, "redux.sync.add.u32", unsigned)
EMULATOR_ACROSS_WARP(__reduce_min_sync, "redux.sync.min.s32", int)
EMULATOR_ACROSS_WARP(__reduce_min_sync, "redux.sync.min.u32", unsigned)
EMULATOR_ACROSS_WARP(__reduce_max_sync, "redux.sync.max.s32", int)
EMULATOR_ACROSS_WARP(__reduce_max_sync, "redux.sync.max.u32", unsigned)
EMULATOR_ACROSS_WARP(__reduce_and_sync, "redux.sync.and.b32", unsigned)
EMULATOR_ACROSS_WARP(__reduce_or_sync, "redux.sync.or.b32", unsigned)

// Memory. Only one thread runs at a time. One that changes nothing may be polling, and lets the others run.

#define EMULATOR_ATOMIC(name, result)         \
  template <typename T, typename... Operands> \
  T name(T* address, Operands... operands) {  \
    const T old = *address;                   \
    const T values[] = {T(operands)...};      \
    *address = result;                        \
    if (*address == old) __nanosleep(0);      \
    return old;                               \
  }
EMULATOR_ATOMIC(atomicAdd, old + values[0])
EMULATOR_ATOMIC(atomicSub, old - values[0])
EMULATOR_ATOMIC(atomicExch, values[0])
EMULATOR_ATOMIC(atomicMin, values[0] < old ? values[0] : old)
EMULATOR_ATOMIC(atomicMax, values[0] > old ? values[0] : old)
EMULATOR_ATOMIC(atomicAnd, old& values[0])
EMULATOR_ATOMIC(atomicOr, old | values[0])
EMULATOR_ATOMIC(atomicInc, old >= values[0] ? 0 : old + 1)
EMULATOR_ATOMIC(atomicCAS, old == values[0] ? values[1] : old)

#define __ldg(address) (*(address))
#define __ldcg(address) (*(address))
#define __ldcs(address) (*(address))
#define __stcg(address, value) void(*(address) = (value))
#define __stcs(address, value) void(*(address) = (value))

inline size_t __cvta_generic_to_shared(const void* pointer) {
  size_t address;
  asm("cvta.to.shared.u64 %0, %1;" : "=l"(address) : "l"(pointer));
  return address;
}

inline void* __cvta_shared_to_generic(size_t address) {
  void* pointer;
  asm("cvta.shared.u64 %0, %1;" : "=l"(pointer) : "l"(address));
  return pointer;
}

inline bool __isGlobal(const void* pointer) {
  int is_shared;
  asm("isspacep.shared %0, %1;" : "=r"(is_shared) : "l"(pointer));
  return is_shared == 0;
}

// Integers and bits.

inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector & 0x7777));
  return low;
}

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

// Mathematics, by the host's library.

#define EMULATOR_MATH(name, floats, doubles, arguments) \
  extern "C" float name##f floats;                      \
  extern "C" double name doubles;                       \
  inline float name floats { return name##f arguments; }
#define EMULATOR_UNARY(name) EMULATOR_MATH(name, (float x), (double), (x))
#define EMULATOR_BINARY(name) EMULATOR_MATH(name, (float x, float y), (double, double), (x, y))
// clang-format off
EMULATOR_UNARY(fabs) EMULATOR_UNARY(floor) EMULATOR_UNARY(ceil) EMULATOR_UNARY(rint) EMULATOR_UNARY(trunc)
EMULATOR_UNARY(sqrt) EMULATOR_UNARY(exp) EMULATOR_UNARY(exp2) EMULATOR_UNARY(expm1) EMULATOR_UNARY(log)
EMULATOR_UNARY(log2) EMULATOR_UNARY(log1p) EMULATOR_UNARY(erf) EMULATOR_UNARY(erfc) EMULATOR_UNARY(sin)
EMULATOR_UNARY(cos) EMULATOR_UNARY(tan) EMULATOR_UNARY(asin) EMULATOR_UNARY(acos) EMULATOR_UNARY(atan)
EMULATOR_UNARY(sinh) EMULATOR_UNARY(cosh) EMULATOR_UNARY(tanh) EMULATOR_UNARY(asinh) EMULATOR_UNARY(acosh)
EMULATOR_UNARY(atanh) EMULATOR_BINARY(pow) EMULATOR_BINARY(fmod) EMULATOR_BINARY(fmin) EMULATOR_BINARY(fmax)
EMULATOR_BINARY(copysign) EMULATOR_BINARY(atan2)
EMULATOR_MATH(fma, (float x, float y, float z), (double, double, double), (x, y, z))
    // clang-format on

    inline float rsqrtf(float x) {
  return 1 / sqrt(double(x));
}
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }

inline float __double2float_rz(double x) {
  const float nearest = x;
  return fabs(nearest) > fabs(x) ? __uint_as_float(__float_as_uint(nearest) - 1) : nearest;
}

/// Exact at the multiples of a half.
template <typename T>
void sincospi(T x, T* sine, T* cosine) {
  const double quarters = rint(2.0 * x);
  const double rest = (x - quarters / 2) * 3.14159265358979323846;
  const double turn[] = {sin(rest), cos(rest), -sin(rest), -cos(rest)};
  *sine = turn[(long long)quarters & 3];
  *cosine = turn[((long long)quarters + 1) & 3];
}

inline void sincospif(float x, float* sine, float* cosine) { sincospi(x, sine, cosine); }
