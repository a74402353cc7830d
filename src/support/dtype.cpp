#include "support/dtype.h"

#include <algorithm>
#include <array>

#include "support/arithmetic.h"

namespace fusile {
namespace {

struct DTypeFacts {
  std::string_view name;
  NumberKind kind;
  int bits;
};

// In the order of the enumeration.
constexpr auto kDTypes = std::to_array<DTypeFacts>({
    {"bool", NumberKind::Bool, 8},
    {"int2", NumberKind::Signed, 2},
    {"int4", NumberKind::Signed, 4},
    {"int8", NumberKind::Signed, 8},
    {"int16", NumberKind::Signed, 16},
    {"int32", NumberKind::Signed, 32},
    {"int64", NumberKind::Signed, 64},
    {"uint2", NumberKind::Unsigned, 2},
    {"uint4", NumberKind::Unsigned, 4},
    {"uint8", NumberKind::Unsigned, 8},
    {"uint16", NumberKind::Unsigned, 16},
    {"uint32", NumberKind::Unsigned, 32},
    {"uint64", NumberKind::Unsigned, 64},
    {"float4_e2m1fn", NumberKind::Float, 4},
    {"float6_e2m3fn", NumberKind::Float, 6},
    {"float6_e3m2fn", NumberKind::Float, 6},
    {"float8_e4m3fn", NumberKind::Float, 8},
    {"float8_e4m3fnuz", NumberKind::Float, 8},
    {"float8_e5m2", NumberKind::Float, 8},
    {"float8_e5m2fnuz", NumberKind::Float, 8},
    {"float8_e8m0fnu", NumberKind::Float, 8},
    {"float16", NumberKind::Float, 16},
    {"bfloat16", NumberKind::Float, 16},
    {"float32", NumberKind::Float, 32},
    {"float64", NumberKind::Float, 64},
    {"complex64", NumberKind::Complex, 64},
    {"complex128", NumberKind::Complex, 128},
});
static_assert(kDTypes.size() == static_cast<std::size_t>(DType::Complex128) + 1);

const DTypeFacts& facts_of(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)); }

}  // namespace

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }
int bits_of(DType dtype) { return facts_of(dtype).bits; }
NumberKind kind_of(DType dtype) { return facts_of(dtype).kind; }

DType dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  fail("there is no element type \"{}\"", name);
}

bool is_packed(DType dtype) { return bits_of(dtype) < (is_float(dtype) ? 16 : 8); }

std::size_t bytes_of(DType dtype, std::int64_t count) {
  return static_cast<std::size_t>(checked_multiply(count, std::max(bits_of(dtype), 8)) / 8);
}

}  // namespace fusile
