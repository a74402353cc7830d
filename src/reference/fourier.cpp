#include "reference/fourier.h"

#include <complex>
#include <numbers>

namespace fusile::reference {
namespace {

using Row = std::vector<std::complex<double>>;

/// The sum that defines the transform, with its terms grouped by their position modulo the length's least factor.
/// `roots` holds the powers of a root of unity whose order is a multiple of the length.
Row transform(const Row& row, const Row& roots) {
  const i64 n = std::ssize(row);
  if (n == 1) return row;
  i64 factor = 2;
  while (n % factor != 0) ++factor;
  const i64 stride = std::ssize(roots) / n;
  Row result(n);
  Row group(n / factor);
  for (i64 first = 0; first < factor; ++first) {
    for (i64 i = 0; i < std::ssize(group); ++i) group[i] = row[first + (i * factor)];
    const Row bins = transform(group, roots);
    for (i64 k = 0; k < n; ++k) result[k] += bins[k % std::ssize(bins)] * roots[first * k % n * stride];
  }
  return result;
}

}  // namespace

Tensor fourier_transform(FftKind kind, Operands parts, const Extents& shape) {
  Tensor result(parts[0]->dtype, shape);
  const i64 given = parts[0]->shape.back();
  const i64 wanted = shape[parts[0]->shape.size() - 1];
  const i64 n = kind == FftKind::ToReal ? wanted : given;
  const double turn = (kind == FftKind::Forward || kind == FftKind::FromReal ? -2 : 2) * std::numbers::pi;
  Row roots(n);
  for (i64 k = 0; k < n; ++k) {
    roots[k] = 2 * k == n ? -1 : std::polar(1.0, turn * static_cast<double>(k) / static_cast<double>(n));
  }

  auto next = result.as<double>().begin();
  Row row(n);
  for (i64 start = 0; start < count_of(parts[0]->shape); start += given) {
    for (i64 k = 0; k < given; ++k) {
      const bool is_real = kind == FftKind::FromReal || (kind == FftKind::ToReal && 2 * k % n == 0);
      row[k] = {parts[0]->as<double>()[start + k], is_real ? 0 : parts[1]->as<double>()[start + k]};
    }
    for (i64 k = given; k < n; ++k) row[k] = std::conj(row[n - k]);
    const Row bins = transform(row, roots);
    for (i64 k = 0; k < wanted; ++k) {
      *next++ = bins[k % n].real();
      if (kind != FftKind::ToReal) *next++ = bins[k % n].imag();
    }
  }
  return result;
}

}  // namespace fusile::reference
