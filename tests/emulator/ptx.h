// Inline PTX, which is decoded when it first runs.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "card.h"

namespace emulator {

struct Operands;
using Action = std::function<void(Operands&)>;

struct Value {
  enum class Kind : u8 { Operand, Declared, Literal, Special };

  Kind kind = Kind::Literal;
  u8 bytes = 0;
  /// Or a literal's bits.
  u64 number = 0;
};

/// What lies between two commas. A vector or an address has several values.
struct Argument {
  std::vector<Value> values;
  /// Added to an address.
  i64 offset = 0;
};

struct Instruction {
  std::string text;
  /// The name and its modifiers.
  std::vector<std::string> words;
  std::vector<Argument> arguments;
  Value guard{.number = 1};
  bool runs_if = true;
  /// Of a branch.
  std::string label;
  Action action;

  [[nodiscard]] bool has(std::string_view word) const { return std::ranges::find(words, word) != words.end(); }
  /// Its place among `choices`. Faults if the instruction has none of them.
  [[nodiscard]] int choice(std::initializer_list<std::string_view> choices) const;
  [[noreturn]] void refuse() const;
};

/// One thread's registers, as the instruction that it is in names them.
struct Operands {
  const Instruction* instruction;
  void* const* addresses;
  std::array<u64, 32> declared;

  [[nodiscard]] u64 read(const Value& value) const {
    if (value.kind != Value::Kind::Operand) return read_other(value);
    const void* const address = addresses[value.number];
    return value.bytes == 4   ? *static_cast<const u32*>(address)
           : value.bytes == 8 ? *static_cast<const u64*>(address)
                              : *static_cast<const u16*>(address);
  }
  [[nodiscard]] u64 read_other(const Value& value) const;

  [[nodiscard]] u64 bits(int argument, int n = 0) const { return read(instruction->arguments[argument].values[n]); }
  [[nodiscard]] u32 word(int argument, int n = 0) const { return static_cast<u32>(bits(argument, n)); }
  [[nodiscard]] float real(int argument, int n = 0) const { return std::bit_cast<float>(word(argument, n)); }
  [[nodiscard]] u64 address(int argument) const { return bits(argument) + instruction->arguments[argument].offset; }
  [[nodiscard]] int count(int argument) const {
    return static_cast<int>(instruction->arguments[argument].values.size());
  }

  /// Of the first argument.
  void set(u64 bits, int n = 0) {
    const Value& value = instruction->arguments[0].values[n];
    if (value.kind == Value::Kind::Declared) declared[value.number] = bits;
    if (value.kind != Value::Kind::Operand) return;
    if (value.bytes == 4) {
      *static_cast<u32*>(addresses[value.number]) = static_cast<u32>(bits);
    } else {
      std::memcpy(addresses[value.number], &bits, value.bytes);
    }
  }
  void set_real(float real, int n = 0) { set(std::bit_cast<u32>(real), n); }
};

struct Decoder {
  /// The first words of the instruction. The longest match counts.
  std::string_view name;
  Action (*decode)(const Instruction&);
  int least_capability = 0;
};

/// For hints, and for fences, since only one thread runs at a time.
Action do_nothing(const Instruction& instruction);

std::vector<Decoder> arithmetic_instructions();
std::vector<Decoder> barrier_instructions();
std::vector<Decoder> copy_instructions();
std::vector<Decoder> matrix_instructions();
std::vector<Decoder> warp_instructions();

/// Drops `bits` of the significand.
inline u32 round_to_nearest(float x, int bits, bool ties_to_even) {
  const auto word = std::bit_cast<u32>(x);
  const u32 half = (1U << (bits - 1)) - (ties_to_even ? 1 - (word >> bits & 1) : 0);
  return (std::isnan(x) ? ~0U >> 1 : word + half) >> bits << bits;
}

inline float from_float16(u16 bits) { return std::bit_cast<_Float16>(bits); }
inline float from_bfloat16(u16 bits) { return std::bit_cast<float>(u32{bits} << 16); }
inline int byte_of(u32 word, int n, bool is_signed) {
  const auto byte = static_cast<u8>(word >> (8 * n));
  return is_signed ? static_cast<std::int8_t>(byte) : byte;
}

/// The shuffle of 16-byte units that TMA and wgmma apply to lines of `span` bytes. It leaves a span of 16 alone.
inline u32 swizzled(u32 address, u32 span) { return address ^ ((address >> 7 & ((span / 16) - 1)) << 4); }

}  // namespace emulator
