#include "backend/cuda/dialect.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "backend/gpu/scope.h"
#include "support/arithmetic.h"
#include "support/dtype.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

template <typename Float, typename Bits>
std::string float_literal(Float value, std::string_view type, std::string_view suffix) {
  if (!std::isfinite(value)) {
    return fmt::format("bitcast<{}>({:#x}{} /* {} */)", type, std::bit_cast<Bits>(value),
                       sizeof(Bits) == 8 ? "ull" : "u", value);
  }
  std::string digits = fmt::format("{}", value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  digits += suffix;
  return std::signbit(value) ? fmt::format("({})", digits) : digits;
}

class CudaDialect final : public Dialect {
 public:
  [[nodiscard]] std::string_view type(DType dtype) const override {
    switch (dtype) {
      case DType::Bool: return "bool";
      case DType::Int8: return "i8";
      case DType::Int16: return "i16";
      case DType::Int32: return "i32";
      case DType::Int64: return "i64";
      case DType::UInt8: return "u8";
      case DType::UInt16: return "u16";
      case DType::UInt32: return "u32";
      case DType::UInt64: return "u64";
      case DType::Float16: return "f16";
      case DType::BFloat16: return "bf16";
      case DType::Float32: return "f32";
      case DType::Float64: return "f64";
      default: fail("computing with {} is not supported", name_of(dtype));
    }
  }

  [[nodiscard]] std::string literal(DType dtype, Scalar value) const override {
    if (is_half(dtype)) return cast(literal(DType::Float32, value), DType::Float32, dtype);
    if (dtype == DType::Float64) return float_literal<double, std::uint64_t>(std::get<double>(value), "f64", "");
    if (dtype == DType::Float32) {
      return float_literal<float, std::uint32_t>(static_cast<float>(std::get<double>(value)), "f32", "f");
    }
    const i64 whole = std::get<i64>(value);
    if (dtype == DType::Bool) return whole != 0 ? "true" : "false";
    if (dtype == DType::Int32 && whole >= 0) return std::to_string(whole);
    // The lowest int64 has no decimal literal.
    if (whole == std::numeric_limits<i64>::min()) return fmt::format("{}(1ull << 63)", type(dtype));
    return fmt::format("{}({})", type(dtype), whole);
  }

  [[nodiscard]] std::string constant(DType dtype, std::string_view name) const override {
    return "const " + variable(dtype, name);
  }

  [[nodiscard]] std::string variable(DType dtype, std::string_view name) const override {
    return fmt::format("{} {}", type(dtype), name);
  }

  [[nodiscard]] std::string call(Op op, DType operand, DType result,
                                 std::span<const std::string> operands) const override {
    const Primitive& facts = primitive(op);
    std::string function(facts.name);
    if (op == Op::Cast || op == Op::Bitcast) function += fmt::format("<{}>", type(result));
    // What only floats take is in C's math library.
    if (facts.accepts == Accepts::Floats && operand == DType::Float32) function += 'f';
    return fmt::format("{}({})", function, join(operands));
  }

  [[nodiscard]] bool trusts_operator(Op /*op*/, DType /*operand*/) const override { return true; }
  [[nodiscard]] std::string helper(std::string_view name, DType /*operand*/) const override {
    return std::string(name);
  }
  [[nodiscard]] bool has_shortcuts() const override { return true; }

  [[nodiscard]] std::string select(std::string_view condition, std::string_view if_true,
                                   std::string_view if_false) const override {
    return guarded(condition, if_true, if_false);
  }

  [[nodiscard]] bool has_narrow_offsets() const override { return false; }

  [[nodiscard]] std::string load(int buffer, DType dtype, std::string_view offset,
                                 std::string_view guard) const override {
    std::string element = fmt::format("{}[{}]", buffer_name(buffer), offset);
    if (dtype == DType::Bool) element = fmt::format("bool({})", element);
    return guard.empty() ? element : guarded(guard, element, literal(dtype, scalar_of(dtype, 0)));
  }

  [[nodiscard]] std::string store(int buffer, std::string_view offset, std::string_view value) const override {
    return fmt::format("{}[{}] = {};", buffer_name(buffer), offset, value);
  }

  [[nodiscard]] std::string report_fault(int buffer, DType /*dtype*/, std::string_view index) const override {
    return store(buffer, "0", index);
  }
};

}  // namespace

const Dialect& dialect() {
  static const CudaDialect kDialect;
  return kDialect;
}

std::string guarded(std::string_view condition, std::string_view if_true, std::string_view if_false) {
  return fmt::format("{} ? {} : {}", condition, if_true, if_false);
}

std::string_view stored_type(DType dtype) { return dialect().type(dtype == DType::Bool ? DType::UInt8 : dtype); }

std::string vector_type(std::string_view element, int width) { return fmt::format("Vector<{}, {}>", element, width); }

std::string cast(const std::string& value, DType from, DType to) {
  return from == to ? value : dialect().call(Op::Cast, from, to, std::array{value});
}

}  // namespace fusile::cuda
