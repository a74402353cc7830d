// Arrays in a block's shared memory, in any dialect.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "backend/gpu/part.h"

namespace fusile {

/// Begins the code of a planned part. Its `shared_bytes` start again from zero, for the arrays to add themselves.
void begin_writing(Part& part, std::string description);

class Shared {
 public:
  /// Declares an array that no other of the part overlaps, and adds it to `Part::shared_bytes`.
  Shared(const Scope& scope, Part& part, const std::string& stem, ValueType element, i64 count);

  /// What that adds.
  static int bytes(const Dialect& dialect, ValueType element, i64 count);

  /// It may be indexed directly, unless it holds bools.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::string read(std::string_view index) const;
  /// A whole statement.
  [[nodiscard]] std::string write(std::string_view index, const std::string& value) const;

 private:
  friend class Scratch;
  Shared(const Dialect& dialect, Part& part, const std::string& stem, ValueType element, i64 count, int offset);

  [[nodiscard]] std::string converted(const std::string& value, DType from, DType to) const;

  const Dialect* dialect_;
  ValueType element_;
  std::string name_;
};

/// Memory for values that are written, read after one barrier, and then needed no more.
class Scratch {
 public:
  /// Whether the code that uses it runs once or in a loop. The former needs fewer barriers.
  enum class Use : std::uint8_t { Once, InLoop };

  Scratch(Part& part, Use use) : part_(&part), use_(use) {}

  /// An array for each type, which may be written at once. All threads of the block must get here.
  std::vector<Shared> take(const Scope& scope, std::span<const ValueType> elements, i64 count);

  /// Up to here, each use has memory of its own.
  static constexpr int kAmpleBytes = 16 * 1024;

 private:
  Part* part_;
  Use use_;
  int taken_bytes_ = 0;
  /// Of the largest use so far.
  int largest_offset_ = 0;
  int largest_bytes_ = 0;
};

}  // namespace fusile
