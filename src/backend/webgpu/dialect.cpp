#include "backend/webgpu/dialect.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <vector>

#include "backend/gpu/part.h"
#include "backend/webgpu/host/bindings.h"
#include "support/dtype.h"
#include "support/text.h"

namespace fusile::webgpu {
namespace {

std::string_view type_of(DType dtype) {
  const bool is_wide = bits_of(dtype) == 64;
  switch (kind_of(dtype)) {
    case NumberKind::Bool: return "bool";
    case NumberKind::Signed: return is_wide ? "i64" : "i32";
    case NumberKind::Unsigned: return is_wide ? "u64" : "u32";
    case NumberKind::Float: return is_wide ? "f64" : "f32";
    default: fail("computing with {} is not supported", name_of(dtype));
  }
}

std::string typed_call(std::string_view name, DType dtype, std::string_view operands) {
  return fmt::format("{}_{}({})", name, type_of(dtype), operands);
}

/// Brings the 32 bits in which a narrow integer was computed back into its range.
std::string wrapped(const std::string& value, DType dtype) {
  return fmt::format("{}({})", bits_of(dtype) < 32 ? fmt::format("wrap_{}", name_of(dtype)) : "", value);
}

std::string float_literal(DType dtype, double value) {
  if (dtype != DType::Float64) value = std::get<double>(round_to(dtype, value));
  if (std::isnan(value)) return typed_call("nan", dtype, "");
  const double size = std::fabs(value);
  // The factors of a product are not hidden, and only this one has a rule that changes the result.
  if (size == 0) return typed_call("opaque", dtype, std::signbit(value) ? "-0.0" : "0.0");
  const std::string text = std::isinf(value)         ? typed_call("infinity", dtype, "")
                           : dtype == DType::Float64 ? fmt::format("{:#}lf", size)
                                                     : fmt::format("{:#}f", static_cast<float>(size));
  return std::signbit(value) ? fmt::format("(-{})", text) : text;
}

std::string integer_literal(DType dtype, i64 value) {
  if (dtype == DType::UInt64) return fmt::format("{}lu", static_cast<std::uint64_t>(value));
  if (!is_signed(dtype)) return fmt::format("{}u", value);
  if (value == std::numeric_limits<i64>::min()) return "lowest_i64()";
  // Without a suffix, a number also goes with an int64.
  const std::string text = fmt::format("{}{}", value, dtype == DType::Int64 ? "li" : "");
  return value < 0 ? fmt::format("({})", text) : text;
}

/// The width changes first, so that the source's sign decides how it is extended.
std::string between_integers(const std::string& value, DType from, DType to) {
  const std::string_view target = type_of(to);
  const std::string resized = type_of(from).substr(1) == target.substr(1)
                                  ? fmt::format("{}({})", type_of(from), value)
                                  : typed_call(bits_of(to) == 64 ? "widen" : "narrow", from, value);
  const std::string converted =
      is_signed(from) == is_signed(to) ? resized : fmt::format("bitcast<{}>({})", target, resized);
  return bits_of(to) < 32 ? wrapped(converted, to) : converted;
}

std::string float_to_integer(const std::string& value, DType from, DType to) {
  std::string truncated = typed_call(fmt::format("truncate_to_{}", type_of(to)), from, value);
  if (bits_of(to) >= 32) return truncated;
  const i64 highest = std::get<i64>(highest_of(to));
  return fmt::format("clamp({}, {}, {})", truncated, is_signed(to) ? -highest - 1 : 0, highest);
}

std::string call_on_bools(Op op, std::span<const std::string> operands) {
  const bool negates = op == Op::Less || op == Op::LessEqual;
  return fmt::format("({}{} {} {})", negates ? "!" : "", operands[0], op == Op::Min || op == Op::Less ? "&&" : "||",
                     operands[1]);
}

std::string call_on_integers(Op op, DType dtype, std::span<const std::string> operands) {
  switch (op) {
    case Op::Neg: return wrapped("0 - " + operands[0], dtype);
    case Op::Not: return wrapped("~" + operands[0], dtype);
    case Op::Add: return wrapped(join(operands, " + "), dtype);
    case Op::Sub: return wrapped(join(operands, " - "), dtype);
    case Op::Mul: return wrapped(join(operands, " * "), dtype);
    case Op::Abs: return wrapped(fmt::format("abs({})", operands[0]), dtype);
    case Op::Min:
    case Op::Max: return fmt::format("{}({})", primitive(op).name, join(operands));
    default: return wrapped(typed_call(primitive(op).name, dtype, join(operands)), dtype);
  }
}

/// Drivers treat floats as real numbers: (x + c) - c becomes x, and x * 0 becomes 0. So no operation may see where its
/// operands come from, nor that two of them are equal.
std::vector<std::string> hidden(DType dtype, std::span<const std::string> operands) {
  std::vector<std::string> texts;
  for (const std::string& operand : operands) {
    texts.push_back(typed_call(texts.empty() ? "hide_left" : "hide_right", dtype, operand));
  }
  return texts;
}

std::string call_on_floats(Op op, DType dtype, std::span<const std::string> operands) {
  switch (op) {
    case Op::Neg: return fmt::format("(-{})", operands[0]);
    case Op::Add: return fmt::format("({})", join(operands, " + "));
    case Op::Sub: return fmt::format("({})", join(operands, " - "));
    case Op::Mul: return fmt::format("({})", join(operands, " * "));
    case Op::Abs: return fmt::format("abs({})", operands[0]);
    case Op::Floor: return fmt::format("floor({})", operands[0]);
    case Op::Ceil: return fmt::format("ceil({})", operands[0]);
    case Op::Equal: return fmt::format("(!{})", typed_call("not_equal", dtype, join(operands)));
    default: return typed_call(primitive(op).name, dtype, join(operands));
  }
}

std::string after(std::string_view offset, int lane) {
  return lane == 0 ? std::string(offset) : fmt::format("{} + {}", offset, lane);
}

class WgslDialect final : public Dialect {
 public:
  [[nodiscard]] std::string_view type(DType dtype) const override { return type_of(dtype); }

  [[nodiscard]] std::string literal(DType dtype, Scalar value) const override {
    if (is_float(dtype)) return float_literal(dtype, std::get<double>(value));
    if (dtype == DType::Bool) return std::get<i64>(value) != 0 ? "true" : "false";
    return integer_literal(dtype, std::get<i64>(value));
  }

  [[nodiscard]] std::string constant_of(ValueType value, std::string_view name) const override {
    return fmt::format("let {}: {}", name, type_name(value));
  }
  [[nodiscard]] std::string variable_of(ValueType value, std::string_view name,
                                        std::initializer_list<int> extents) const override {
    std::string text = type_name(value);
    for (const int extent : std::views::reverse(extents)) text = fmt::format("array<{}, {}>", text, extent);
    return fmt::format("var {}: {}", name, text);
  }

  [[nodiscard]] std::string call(Op op, DType operand, DType result,
                                 std::span<const std::string> operands) const override {
    if (op == Op::Copy) return operands[0];
    if (op == Op::Cast) {
      const bool may_round = is_float(operand) && (!is_half(operand) || result != DType::Float32);
      return webgpu::cast(may_round ? hidden(operand, operands)[0] : operands[0], operand, result);
    }
    if (op == Op::Bitcast) return bitcast(operands[0], operand, result);
    if (operand == DType::Bool) return call_on_bools(op, operands);
    return is_float(operand) ? call_on_floats(op, operand, hidden(operand, operands))
                             : call_on_integers(op, operand, operands);
  }

  [[nodiscard]] bool trusts_operator(Op op, DType operand) const override {
    if (operand == DType::Bool) return op != Op::Less && op != Op::LessEqual;
    return !is_float(operand) && op != Op::Not;
  }

  [[nodiscard]] std::string helper(std::string_view name, DType operand) const override {
    if (name == "fma" && is_float(operand)) return "fma";
    if (name == "i32" || name == "i64") return name == "i32" ? "narrow_i64" : "widen_i32";
    return fmt::format("{}_{}", name, type_of(operand));
  }

  [[nodiscard]] bool has_shortcuts() const override { return false; }

  [[nodiscard]] std::string select(std::string_view condition, std::string_view if_true,
                                   std::string_view if_false) const override {
    return fmt::format("select({}, {}, {})", if_false, if_true, condition);
  }

  [[nodiscard]] bool has_narrow_offsets() const override { return true; }

  [[nodiscard]] std::string load(int buffer, DType /*dtype*/, std::string_view offset,
                                 std::string_view guard) const override {
    return call_load(buffer, 1, offset, guard);
  }

  [[nodiscard]] std::string store(int buffer, std::string_view offset, std::string_view value) const override {
    return call_store(buffer, 1, offset, value);
  }

  [[nodiscard]] std::string report_fault(int buffer, DType dtype, std::string_view index) const override {
    return call_fault(buffer, webgpu::cast(std::string(index), dtype, DType::Int64));
  }

  [[nodiscard]] std::string vector_type(DType dtype, int width) const override {
    return width == 2 || width == kQuad ? fmt::format("vec{}<{}>", width, type_of(dtype))
                                        : fmt::format("array<{}, {}>", type_of(dtype), width);
  }
  [[nodiscard]] DType lane_type(DType element) const override { return element; }
  [[nodiscard]] std::string vector(DType dtype, std::span<const std::string> lanes) const override {
    return fmt::format("{}({})", vector_type(dtype, static_cast<int>(lanes.size())), join(lanes));
  }
  /// Only four lanes are one access.
  [[nodiscard]] std::string load_vector(int buffer, ValueType lanes, std::string_view offset, std::string_view guard,
                                        Reading /*reading*/) const override {
    if (lanes.width == kQuad) return call_load(buffer, kQuad, offset, guard);
    std::vector<std::string> values;
    values.reserve(lanes.width);
    for (int lane = 0; lane < lanes.width; ++lane) values.push_back(call_load(buffer, 1, after(offset, lane), guard));
    return vector(lanes.dtype, values);
  }
  [[nodiscard]] std::string store_vector(int buffer, ValueType lanes, std::string_view offset,
                                         std::string_view value) const override {
    if (lanes.width == kQuad) return call_store(buffer, kQuad, offset, value);
    std::string text = fmt::format("{{ let stored_lanes = {};", value);
    for (int lane = 0; lane < lanes.width; ++lane) {
      text += ' ' + call_store(buffer, 1, after(offset, lane), fmt::format("stored_lanes[{}]", lane));
    }
    return text + " }";
  }
  [[nodiscard]] std::optional<std::string> vector_cast(DType /*from*/, DType /*to*/) const override {
    return std::nullopt;
  }

  [[nodiscard]] std::string unroll(int /*times*/) const override { return ""; }
  [[nodiscard]] std::string known_integer(std::string_view name, int value) const override {
    return fmt::format("const {} = {};", name, value);
  }
  [[nodiscard]] std::string barrier() const override { return "workgroupBarrier();"; }
  [[nodiscard]] std::string await_inputs() const override { return ""; }

  /// Shuffles of other types are a feature that WebGPU does not offer.
  [[nodiscard]] bool can_shuffle(DType dtype) const override { return dtype != DType::Bool && bits_of(dtype) <= 32; }
  [[nodiscard]] std::string shuffle(std::string_view value, std::string_view distance) const override {
    return fmt::format("subgroupShuffleXor({}, u32({}))", value, distance);
  }

  [[nodiscard]] bool has_shared_offsets() const override { return false; }
  /// NVIDIA's driver loses bools there.
  [[nodiscard]] DType shared_type(DType dtype) const override {
    if (bits_of(dtype) >= 32) return dtype;
    return is_float(dtype) ? DType::Float32 : is_signed(dtype) ? DType::Int32 : DType::UInt32;
  }
  [[nodiscard]] std::string declare_shared(Part& part, const std::string& stem, ValueType element, i64 count,
                                           int /*offset*/) const override {
    const std::string lanes = element.width == ValueType::kScalar ? "" : fmt::format("x{}", element.width);
    const auto bytes = static_cast<i64>(bytes_of(element.dtype, std::max(element.width, 1)));
    return part.memory.reserve(fmt::format("{}_{}{}", stem, type_of(element.dtype), lanes),
                               {type_name(element), bytes, count});
  }
};

}  // namespace

const Dialect& dialect() {
  static const WgslDialect kDialect;
  return kDialect;
}

std::string cast(const std::string& value, DType from, DType to) {
  if (from == to || (is_half(from) && to == DType::Float32)) return value;
  const auto number = [](DType dtype, int n) { return dialect().literal(dtype, scalar_of(dtype, n)); };
  if (from == DType::Bool) return dialect().select(value, number(to, 1), number(to, 0));
  if (to == DType::Bool) {
    return is_float(from) ? typed_call("not_equal", from, value + ", 0.0") : fmt::format("({} != 0)", value);
  }
  if (is_integer(to)) return is_float(from) ? float_to_integer(value, from, to) : between_integers(value, from, to);
  if (!is_half(to))
    return fmt::format("{}({})", type_of(to), bits_of(from) == 64 ? typed_call("same", from, value) : value);
  const bool fits_float32 = bits_of(from) <= 16 || from == DType::Float32;
  return fmt::format("round_to_{}({})", name_of(to),
                     fits_float32 ? cast(value, from, DType::Float32) : typed_call("round_to_odd", from, value));
}

std::string bitcast(const std::string& value, DType from, DType to) {
  if (from == to) return value;
  if (is_half(from)) return bitcast(fmt::format("bits_of_{}({})", name_of(from), value), DType::UInt16, to);
  if (is_half(to)) return fmt::format("{}_from_bits({})", name_of(to), cast(value, from, DType::UInt16));
  if (is_integer(from) && is_integer(to)) return between_integers(value, from, to);
  return fmt::format("bitcast<{}>({}({}))", type_of(to), type_of(from), value);
}

std::string vector_type(DType dtype) { return dialect().vector_type(dtype, kQuad); }

}  // namespace fusile::webgpu
