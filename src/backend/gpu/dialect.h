// The printer of a GPU's language. Schedules write what such languages share, as `if (…) {`, `a[n] = b;` and integer
// arithmetic, and ask a dialect for all else, mostly through loops.h, steps.h, shared_array.h and team.h.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "graph/primitives.h"
#include "support/arithmetic.h"

namespace fusile {

struct Part;

/// Of a variable. A vector's lanes are `name[0]`, `name[1]`, …, even if it has only one.
struct ValueType {
  static constexpr int kScalar = 0;

  DType dtype = DType::Float32;
  int width = kScalar;
};

/// When a vector is read. `Early` may be ahead of `await_inputs`. `Streamed` is early too, and for data that no other
/// thread reads.
enum class Reading : std::uint8_t { InOrder, Early, Streamed };

/// The spellings in which C-like languages differ.
class Dialect {
 public:
  virtual ~Dialect() = default;

  [[nodiscard]] virtual std::string_view type(DType dtype) const = 0;
  [[nodiscard]] virtual std::string vector_type(DType dtype, int width) const = 0;
  [[nodiscard]] std::string type_name(ValueType value) const;
  /// It can be an operand without further parentheses, as can the result of `call`.
  [[nodiscard]] virtual std::string literal(DType dtype, Scalar value) const = 0;

  /// The start of a declaration, up to the equals sign.
  [[nodiscard]] virtual std::string constant_of(ValueType value, std::string_view name) const = 0;
  /// With `extents`, the outermost first, it is an array. That stays in registers if only the counters of
  /// `write_unrolled` index it.
  [[nodiscard]] virtual std::string variable_of(ValueType value, std::string_view name,
                                                std::initializer_list<int> extents) const = 0;
  [[nodiscard]] std::string constant(DType dtype, std::string_view name) const { return constant_of({dtype}, name); }
  [[nodiscard]] std::string variable(DType dtype, std::string_view name) const {
    return variable_of({dtype}, name, {});
  }

  /// An elementwise primitive that `spell` has no operator for, with the meaning that graph/primitives.h gives it.
  [[nodiscard]] virtual std::string call(Op op, DType operand, DType result,
                                         std::span<const std::string> operands) const = 0;
  /// `value` after the primitive Cast.
  [[nodiscard]] std::string cast(const std::string& value, DType from, DType to) const;

  /// Whether C's operator for a primitive, where `spell` has one, has the primitive's meaning for this type.
  [[nodiscard]] virtual bool trusts_operator(Op op, DType operand) const = 0;
  /// What to call for one of the functions that the printers need, on operands of this type.
  [[nodiscard]] virtual std::string helper(std::string_view name, DType operand) const = 0;
  /// Whether it has the functions of `shortcuts.h`.
  [[nodiscard]] virtual bool has_shortcuts() const = 0;

  /// `condition ? if_true : if_false`. It may evaluate both.
  [[nodiscard]] virtual std::string select(std::string_view condition, std::string_view if_true,
                                           std::string_view if_false) const = 0;

  /// Whether every buffer is so small that its offsets are int32, whatever their bounds. That arithmetic must wrap.
  [[nodiscard]] virtual bool has_narrow_offsets() const = 0;
  /// With a guard: zero where that is false, and then the offset may lie outside.
  [[nodiscard]] virtual std::string load(int buffer, DType dtype, std::string_view offset,
                                         std::string_view guard) const = 0;
  /// These two are whole statements.
  [[nodiscard]] virtual std::string store(int buffer, std::string_view offset, std::string_view value) const = 0;
  [[nodiscard]] virtual std::string report_fault(int buffer, DType dtype, std::string_view index) const = 0;

  // Vectors. Their widths are powers of two, and their offsets multiples of those.

  /// The type of the lanes in which elements of a buffer are loaded and stored.
  [[nodiscard]] virtual DType lane_type(DType element) const = 0;
  [[nodiscard]] virtual std::string vector(DType dtype, std::span<const std::string> lanes) const = 0;
  [[nodiscard]] virtual std::string load_vector(int buffer, ValueType lanes, std::string_view offset,
                                                std::string_view guard, Reading reading) const = 0;
  [[nodiscard]] virtual std::string store_vector(int buffer, ValueType lanes, std::string_view offset,
                                                 std::string_view value) const = 0;
  /// The function that casts a whole vector, if that takes fewer instructions than casting each lane.
  [[nodiscard]] virtual std::optional<std::string> vector_cast(DType from, DType to) const = 0;

  // Control. These are whole lines, or empty where the language has no such thing.

  /// Asks for the next loop to be unrolled so many times, or with 0 wholly.
  [[nodiscard]] virtual std::string unroll(int times) const = 0;
  /// Declares an int32 that the compiler knows.
  [[nodiscard]] virtual std::string known_integer(std::string_view name, int value) const = 0;
  [[nodiscard]] virtual std::string barrier() const = 0;
  /// Before it, a thread may touch only read-only buffers. See `Part::awaits_inputs`.
  [[nodiscard]] virtual std::string await_inputs() const = 0;

  // What threads share.

  /// Whether `shuffle` takes this type.
  [[nodiscard]] virtual bool can_shuffle(DType dtype) const = 0;
  /// The value of the thread whose number differs in the bits of `distance`, which lies in the same subgroup.
  [[nodiscard]] virtual std::string shuffle(std::string_view value, std::string_view distance) const = 0;

  /// Whether shared arrays lie at offsets in one range of bytes. If not, those of one stem and type are one array.
  [[nodiscard]] virtual bool has_shared_offsets() const = 0;
  /// The type in which shared memory holds such values.
  [[nodiscard]] virtual DType shared_type(DType dtype) const = 0;
  /// Declares an array of such a type, and returns its name.
  [[nodiscard]] virtual std::string declare_shared(Part& part, const std::string& stem, ValueType element, i64 count,
                                                   int offset) const = 0;
};

/// An elementwise primitive on operands that are names or literals. For Select, `operand` is the type of the values.
std::string spell(const Dialect& dialect, Op op, DType operand, DType result, std::span<const std::string> operands);

}  // namespace fusile
