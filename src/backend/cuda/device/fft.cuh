// The Fourier transform of a row, by a team of neighbouring threads.
//
// This is Stockham's algorithm, which needs no reordering. Each member transforms a few points in its registers, turns
// them by roots of unity, and trades them with the others through shared memory. 1,024 points take one such trade.
#pragma once

#include "block.cuh"

namespace fusile {

template <typename T>
struct alignas(2 * sizeof(T)) Complex {
  T re;
  T im;

  __device__ Complex operator*(Complex other) const {
    return {fma(re, other.re, -im * other.im), fma(re, other.im, im * other.re)};
  }
};

// As in butterflies.cpp.
constexpr int kMostPoints = 32;

/// Replaces `a` and `b` with a ± b · exp(-2πi · step / 32), for a constant `step` below 16.
template <typename T>
__device__ void butterfly(Complex<T>& a, Complex<T>& b, int step) {
  constexpr int kQuarter = kMostPoints / 4;
  constexpr f64 kSines[] = {0,
                            0.19509032201612826785,
                            0.38268343236508977173,
                            0.55557023301960222474,
                            0.70710678118654752440,
                            0.83146961230254523708,
                            0.92387953251128675613,
                            0.98078528040323044913};
  if (step >= kQuarter) b = {b.im, -b.re};
  const Complex<T> first = a;
  if (step % kQuarter == 0) {
    a = {first.re + b.re, first.im + b.im};
    b = {first.re - b.re, first.im - b.im};
    return;
  }
  // With the cosine factored out, all six operations are fused multiply-adds.
  const T cosine = kSines[kQuarter - step % kQuarter];
  const T tangent = kSines[step % kQuarter] / kSines[kQuarter - step % kQuarter];
  const Complex<T> turned{fma(tangent, b.im, b.re), fma(-tangent, b.re, b.im)};
  a = {fma(cosine, turned.re, first.re), fma(cosine, turned.im, first.im)};
  b = {fma(-cosine, turned.re, first.re), fma(-cosine, turned.im, first.im)};
}

/// Transforms `Size` points that lie `Stride` apart in registers.
template <int Size, int Stride, typename T>
__device__ void transform_points(Complex<T>* points) {
  if constexpr (Size > 1) {
    transform_points<Size / 2, 2 * Stride>(points);
    transform_points<Size / 2, 2 * Stride>(points + Stride);
    Complex<T> bins[Size];
#pragma unroll
    for (int k = 0; k < Size / 2; ++k) {
      bins[k] = points[2 * k * Stride];
      bins[k + Size / 2] = points[(2 * k + 1) * Stride];
      butterfly(bins[k], bins[k + Size / 2], k * kMostPoints / Size);
    }
#pragma unroll
    for (int k = 0; k < Size; ++k) points[k * Stride] = bins[k];
  }
}

/// exp(-2πi · step / Length).
template <typename T, int Length>
__device__ Complex<T> root_of_unity(int step) {
  Complex<T> root;
  if constexpr (kSame<T, f32>) {
    sincospif(step * (-2.0f / Length), &root.im, &root.re);
  } else {
    sincospi(step * (-2.0 / Length), &root.im, &root.re);
  }
  return root;
}

/// Multiplies point k by the k-th power of a root. Products of a few exact powers cost less than a table's loads.
template <int Length, int Points, typename T>
__device__ void turn_points(Complex<T> (&points)[Points], int step) {
  // Otherwise the transforms of one kernel would share their roots, and hold them in registers all the while.
  asm volatile("" : "+r"(step));
  constexpr int kGroup = Points < 16 ? 4 : 8;
  Complex<T> fine[kGroup];
  Complex<T> coarse[Points / kGroup + 1];
#pragma unroll
  for (int k = 1; k < Points; ++k) {
    const int group = k / kGroup;
    const int rest = k % kGroup;
    Complex<T> root;
    if (group == 0) {
      root = fine[k] =
          k == 1 || k == 4 ? root_of_unity<T, Length>(k * step) : fine[k < 4 ? 1 : 4] * fine[k < 4 ? k - 1 : k - 4];
    } else if (rest == 0) {
      root = coarse[group] = group == 1 ? root_of_unity<T, Length>(k * step) : coarse[1] * coarse[group - 1];
    } else {
      root = coarse[group] * fine[rest];
    }
    points[k] = points[k] * root;
  }
}

/// `Length / Points` members of a team of `TeamSize` do the work. Every thread of the block must make every call.
template <typename T, int Length, int Points, int TeamSize>
struct Transform {
  static constexpr int kMembers = Length / Points;

  /// Leaves the bins of `read(position)` in `numbers`, and the first one again behind them. That memory has room for
  /// `Length + Length / Points + 1` complex numbers, and `read` may still use what it held.
  template <bool Inverse, typename Read>
  static __device__ void run(T* numbers, int member, const Read& read) {
    // The inverse is the same transform, with the two parts exchanged on the way in and out.
    const auto oriented = [](Complex<T> z) { return Inverse ? Complex<T>{z.im, z.re} : z; };
    Complex<T>* const row = reinterpret_cast<Complex<T>*>(numbers);
    Complex<T> points[Points];
    if (works(member)) {
#pragma unroll
      for (int n = 0; n < Points; ++n) points[n] = oriented(read(member + n * kMembers));
    }
    passes<1>(points, row, member);
    meet();
    if (works(member)) {
#pragma unroll
      for (int n = 0; n < Points; ++n) row[member + n * kMembers] = oriented(points[n]);
    }
    if (member == 0) row[Length] = oriented(points[0]);
    meet();
  }

 private:
  static __device__ bool works(int member) { return kMembers == TeamSize || member < kMembers; }

  static __device__ void meet() {
    if constexpr (TeamSize > kWarpThreads) {
      __syncthreads();
    } else {
      __syncwarp();
    }
  }

  /// A gap after each member's share keeps the members in different banks.
  static constexpr __device__ u32 padded(u32 position) { return position + position / Points; }

  /// The row is by now `Stride` interleaved sequences, each still to be transformed. Before and after, point n of a
  /// member is element `member + n * kMembers` of the row.
  template <int Stride>
  static __device__ void passes(Complex<T> (&points)[Points], Complex<T>* row, u32 member) {
    if constexpr (constexpr int kRest = Length / Stride; kRest <= Points) {
#pragma unroll
      for (int n = 0; n < Points / kRest; ++n) transform_points<kRest, Points / kRest>(points + n);
    } else {
      const u32 sequence = member % Stride;
      transform_points<Points, 1>(points);
      turn_points<Length>(points, member - sequence);
      meet();
      if (works(member)) {
        Complex<T>* const first = row + padded(sequence + (member - sequence) * Points);
#pragma unroll
        for (int k = 0; k < Points; ++k) first[padded(k * Stride)] = points[k];
      }
      meet();
      if (works(member)) {
#pragma unroll
        for (int n = 0; n < Points; ++n) points[n] = row[padded(member) + padded(n * kMembers)];
      }
      passes<Stride * Points>(points, row, member);
    }
  }
};

}  // namespace fusile
