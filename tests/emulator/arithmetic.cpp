// The instructions that compute within one thread. Those that a card approximates are exact here.
#include <cmath>

#include "ptx.h"

namespace emulator {
namespace {

constexpr u16 kHalfNan = 0x7fff;

template <float (*Function)(float)>
Action approximate(const Instruction& instruction) {
  if (!instruction.has("f32")) instruction.refuse();
  return [flushes = instruction.has("ftz")](Operands& operands) {
    const auto flushed = [&](float x) { return flushes && std::fpclassify(x) == FP_SUBNORMAL ? x * 0 : x; };
    operands.set_real(flushed(Function(flushed(operands.real(1)))));
  };
}

float reciprocal(float x) { return 1 / x; }
float reciprocal_root(float x) { return 1 / std::sqrt(x); }

Action extreme(const Instruction& instruction) {
  return [is_max = instruction.has("max")](Operands& operands) {
    const float a = operands.real(1);
    const float b = operands.real(2);
    const bool is_a_less = a < b || (a == b && std::signbit(a));
    operands.set_real(std::isnan(a) || std::isnan(b) ? NAN : is_a_less == is_max ? b : a);
  };
}

u32 to_float16(float x) { return std::isnan(x) ? kHalfNan : std::bit_cast<u16>(static_cast<_Float16>(x)); }
u32 to_bfloat16(float x) { return round_to_nearest(x, 16, true) >> 16; }

template <u32 (*Round)(float)>
Action narrow(const Instruction& instruction) {
  if (instruction.arguments.size() == 2) return [](Operands& operands) { operands.set(Round(operands.real(1))); };
  return [](Operands& operands) { operands.set(Round(operands.real(1)) << 16 | Round(operands.real(2))); };
}

template <float (*Convert)(u16)>
Action widen(const Instruction& /*instruction*/) {
  return [](Operands& operands) { operands.set_real(Convert(static_cast<u16>(operands.word(1)))); };
}

Action to_tf32(const Instruction& instruction) {
  return [to_even = instruction.has("rn")](Operands& operands) {
    operands.set(round_to_nearest(operands.real(1), 13, to_even));
  };
}

Action look_up_bits(const Instruction& /*instruction*/) {
  return [](Operands& operands) {
    u32 result = 0;
    for (int row = 0; row < 8; ++row) {
      const auto term = [&](int argument) { return operands.word(argument) ^ ((row >> (3 - argument) & 1) - 1U); };
      if ((operands.word(4) >> row & 1) != 0) result |= term(1) & term(2) & term(3);
    }
    operands.set(result);
  };
}

Action permute_bytes(const Instruction& instruction) {
  if (instruction.words.size() > 2) instruction.refuse();
  return [](Operands& operands) {
    const u64 bytes = u64{operands.word(2)} << 32 | operands.word(1);
    u32 result = 0;
    for (int n = 0; n < 4; ++n) {
      const u32 selector = operands.word(3) >> (4 * n);
      const u32 byte = bytes >> (selector % 8 * 8) & 0xff;
      result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * n);
    }
    operands.set(result);
  };
}

Action add_byte_products(const Instruction& instruction) {
  const std::array is_signed{instruction.words.at(1) == "s32", instruction.words.at(2) == "s32"};
  return [=](Operands& operands) {
    u32 sum = operands.word(3);
    for (int n = 0; n < 4; ++n) {
      const auto byte = [&](int side) { return byte_of(operands.word(1 + side), n, is_signed.at(side)); };
      sum += byte(0) * byte(1);
    }
    operands.set(sum);
  };
}

Action move(const Instruction& instruction) {
  const auto is_vector = [](const Argument& argument) { return argument.values.size() > 1; };
  if (std::ranges::any_of(instruction.arguments, is_vector)) instruction.refuse();
  return [](Operands& operands) { operands.set(operands.bits(1)); };
}

Action compare(const Instruction& instruction) {
  return [if_equal = instruction.has("eq")](Operands& operands) {
    operands.set(static_cast<u64>((operands.word(1) == operands.word(2)) == if_equal));
  };
}

Action select(const Instruction& /*instruction*/) {
  return [](Operands& operands) { operands.set(operands.bits(operands.bits(3) != 0 ? 1 : 2)); };
}

}  // namespace

std::vector<Decoder> arithmetic_instructions() {
  return {{"ex2.approx", approximate<exp2f>},
          {"lg2.approx", approximate<log2f>},
          {"tanh.approx", approximate<tanhf>},
          {"sqrt.approx", approximate<sqrtf>},
          {"rsqrt.approx", approximate<reciprocal_root>},
          {"rcp.approx", approximate<reciprocal>},
          {"min.NaN.f32", extreme},
          {"max.NaN.f32", extreme},
          {"cvt.f32.f16", widen<from_float16>},
          {"cvt.f32.bf16", widen<from_bfloat16>, kHopper},
          {"cvt.rn.f16.f32", narrow<to_float16>},
          {"cvt.rn.f16x2.f32", narrow<to_float16>},
          {"cvt.rn.bf16.f32", narrow<to_bfloat16>},
          {"cvt.rn.bf16x2.f32", narrow<to_bfloat16>},
          {"cvt.rna.tf32.f32", to_tf32},
          {"cvt.rn.tf32.f32", to_tf32, kHopper},
          {"lop3.b32", look_up_bits},
          {"prmt.b32", permute_bytes},
          {"dp4a", add_byte_products},
          {"mov", move},
          {"setp.eq.b32", compare},
          {"setp.ne.b32", compare},
          {"setp.eq.u32", compare},
          {"setp.ne.u32", compare},
          {"selp", select}};
}

}  // namespace emulator
