#include "backend/gpu/shared_array.h"

#include <algorithm>
#include <utility>

#include "backend/gpu/loops.h"

namespace fusile {

void begin_writing(Part& part, std::string description) {
  part.description = std::move(description);
  part.shared_bytes = 0;
}

Shared::Shared(const Dialect& dialect, Part& part, const std::string& stem, ValueType element, i64 count, int offset)
    : dialect_(&dialect),
      element_(element),
      name_(dialect.declare_shared(part, stem, {dialect.shared_type(element.dtype), element.width}, count, offset)) {}

Shared::Shared(const Scope& scope, Part& part, const std::string& stem, ValueType element, i64 count)
    : Shared(scope.dialect(), part, scope.code().fresh(stem), element, count, part.shared_bytes) {
  part.shared_bytes += bytes(scope.dialect(), element, count);
}

int Shared::bytes(const Dialect& dialect, ValueType element, i64 count) {
  const auto lanes = static_cast<i64>(bytes_of(dialect.shared_type(element.dtype), std::max(element.width, 1) * count));
  return static_cast<int>(round_up(lanes, kVectorBytes));
}

std::string Shared::converted(const std::string& value, DType from, DType to) const {
  // Other types are only held in wider ones, as they are in registers.
  if (from == to || element_.dtype != DType::Bool) return value;
  if (element_.width == ValueType::kScalar) return dialect_->cast(value, from, to);
  std::vector<std::string> lanes;
  lanes.reserve(element_.width);
  for (int lane = 0; lane < element_.width; ++lane) {
    lanes.push_back(dialect_->cast(fmt::format("{}[{}]", value, lane), from, to));
  }
  return dialect_->vector(to, lanes);
}

std::string Shared::read(std::string_view index) const {
  return converted(fmt::format("{}[{}]", name_, index), dialect_->shared_type(element_.dtype), element_.dtype);
}

std::string Shared::write(std::string_view index, const std::string& value) const {
  return fmt::format("{}[{}] = {};", name_, index,
                     converted(value, element_.dtype, dialect_->shared_type(element_.dtype)));
}

std::vector<Shared> Scratch::take(const Scope& scope, std::span<const ValueType> elements, i64 count) {
  const Dialect& dialect = scope.dialect();
  int bytes = 0;
  for (const ValueType element : elements) bytes += Shared::bytes(dialect, element, count);
  const bool may_be_in_use = use_ == Use::InLoop || !dialect.has_shared_offsets();
  const bool reuses = bytes <= largest_bytes_ && (may_be_in_use || taken_bytes_ + bytes > kAmpleBytes);
  if (may_be_in_use || reuses) write_barrier(scope);
  int offset = reuses ? largest_offset_ : part_->shared_bytes;
  if (!reuses) {
    part_->shared_bytes += bytes;
    taken_bytes_ += bytes;
    if (bytes > largest_bytes_) std::tie(largest_offset_, largest_bytes_) = std::pair(offset, bytes);
  }
  std::vector<Shared> arrays;
  for (const ValueType element : elements) {
    const std::string stem = fmt::format("partials{}", arrays.size());
    arrays.push_back(
        {dialect, *part_, dialect.has_shared_offsets() ? scope.code().fresh(stem) : stem, element, count, offset});
    offset += Shared::bytes(dialect, element, count);
  }
  return arrays;
}

}  // namespace fusile
