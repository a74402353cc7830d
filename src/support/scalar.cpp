#include "support/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/arithmetic.h"
#include "support/dtype.h"

namespace fusile {
namespace {

static_assert(std::endian::native == std::endian::little, "stored elements are copied into the low bytes of a word");

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// An IEEE-style format of 16 bits.
struct HalfFormat {
  int fraction_bits;

  [[nodiscard]] int top_exponent() const { return (1 << (15 - fraction_bits)) - 1; }
  [[nodiscard]] int bias() const { return top_exponent() / 2; }
};

HalfFormat format_of(DType dtype) { return {dtype == DType::Float16 ? 10 : 7}; }

double decode_half(HalfFormat format, std::uint64_t bits) {
  const int unit = 1 << format.fraction_bits;
  const int exponent = static_cast<int>(bits & 0x7fffU) / unit;
  const int fraction = static_cast<int>(bits & 0x7fffU) % unit;
  double magnitude = fraction == 0 ? kInfinity : std::numeric_limits<double>::quiet_NaN();
  if (exponent != format.top_exponent()) {
    magnitude = std::ldexp(exponent == 0 ? fraction : unit + fraction,
                           std::max(exponent, 1) - format.bias() - format.fraction_bits);
  }
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

std::uint64_t encode_half(HalfFormat format, double value) {
  const i64 unit = i64{1} << format.fraction_bits;
  const i64 infinity = format.top_exponent() * unit;
  i64 magnitude = std::isnan(value) ? infinity + (unit / 2) : infinity;
  if (std::isfinite(value)) {
    const int least_exponent = 1 - format.bias();
    const int exponent = value == 0 ? least_exponent : std::max(std::ilogb(value), least_exponent);
    // A significand that rounds up to the next power of two carries into the exponent field.
    const i64 significand = std::llrint(std::ldexp(std::fabs(value), format.fraction_bits - exponent));
    magnitude = std::min(((exponent - least_exponent) * unit) + significand, infinity);
  }
  return static_cast<std::uint64_t>(magnitude) | (std::signbit(value) ? 0x8000U : 0U);
}

void require_computable(DType dtype) {
  if (!is_computable(dtype)) fail("computing with {} is not supported", name_of(dtype));
}

std::uint64_t encode(DType dtype, Scalar value) {
  require_computable(dtype);
  if (dtype == DType::Bool) return std::get<i64>(value) != 0 ? 1 : 0;
  if (is_integer(dtype)) return static_cast<std::uint64_t>(std::get<i64>(value));
  if (dtype == DType::Float64) return std::bit_cast<std::uint64_t>(std::get<double>(value));
  if (dtype == DType::Float32) return std::bit_cast<std::uint32_t>(static_cast<float>(std::get<double>(value)));
  return encode_half(format_of(dtype), std::get<double>(value));
}

Scalar decode(DType dtype, std::uint64_t bits) {
  const int unused = 64 - bits_of(dtype);
  if (dtype == DType::Bool) return i64{bits != 0 ? 1 : 0};
  if (is_signed(dtype)) return static_cast<i64>(bits << unused) >> unused;
  if (is_integer(dtype)) return static_cast<i64>((bits << unused) >> unused);
  if (dtype == DType::Float64) return std::bit_cast<double>(bits);
  if (dtype == DType::Float32) return double{std::bit_cast<float>(static_cast<std::uint32_t>(bits))};
  return decode_half(format_of(dtype), bits);
}

std::byte* address_of(const Array& array, i64 index) {
  FUSILE_ASSERT(index >= 0 && index < array.size());
  return static_cast<std::byte*>(array.data()) + bytes_of(array.dtype(), index);
}

}  // namespace

Scalar read_element(const Array& array, i64 index) {
  require_computable(array.dtype());
  std::uint64_t bits = 0;
  std::memcpy(&bits, address_of(array, index), bytes_of(array.dtype()));
  return decode(array.dtype(), bits);
}

void write_element(const Array& array, i64 index, Scalar value) {
  const std::uint64_t bits = encode(array.dtype(), value);
  std::memcpy(address_of(array, index), &bits, bytes_of(array.dtype()));
}

Scalar round_to(DType dtype, Scalar value) { return decode(dtype, encode(dtype, value)); }

Scalar scalar_of(DType dtype, double value) {
  return round_to(dtype, is_float(dtype) ? Scalar(value) : Scalar(static_cast<i64>(value)));
}

Scalar lowest_of(DType dtype) {
  if (is_float(dtype)) return -kInfinity;
  return is_signed(dtype) ? std::numeric_limits<i64>::min() >> (64 - bits_of(dtype)) : i64{0};
}

Scalar highest_of(DType dtype) {
  if (is_float(dtype)) return kInfinity;
  return round_to(dtype, ~std::get<i64>(lowest_of(dtype)));
}

std::string to_string(Scalar value) {
  return std::visit([](auto number) { return fmt::format("{}", number); }, value);
}

}  // namespace fusile
