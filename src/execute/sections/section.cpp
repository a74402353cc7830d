#include "execute/sections/section.h"

#include "execute/sections/section_tracer.h"

namespace fusile::sections {
namespace {

/// Checks the constants, and adds the values of the symbols to `supplied`.
bool match(std::span<const Expr> traced, std::span<const i64> actual, std::vector<i64>& supplied) {
  if (traced.size() != actual.size()) return false;
  for (std::size_t i = 0; i < traced.size(); ++i) {
    if (!traced[i].is_constant()) {
      supplied.push_back(actual[i]);
    } else if (traced[i].constant_part() != actual[i]) {
      return false;
    }
  }
  return true;
}

const Datum* datum_of(const Parameter& parameter, const Frame& frame) {
  if (parameter.is_variable) return frame.values[parameter.key].get();
  const auto answer = frame.answers.find(parameter.key);
  return answer != frame.answers.end() ? answer->second.get() : nullptr;
}

}  // namespace

std::optional<std::vector<i64>> SectionVariant::bind(const Frame& frame) const {
  if (asks_at_start && frame.answers.contains(question.value_or(0))) return std::nullopt;
  std::vector<i64> supplied;
  for (const Parameter& parameter : parameters) {
    const Datum* datum = datum_of(parameter, frame);
    if (datum == nullptr || datum->items.has_value() != parameter.is_list) return std::nullopt;
    if (parameter.is_list) continue;
    if (datum->dtype != parameter.type.dtype) return std::nullopt;
    if (!match(parameter.type.shape, datum->shape, supplied)) return std::nullopt;
    if (parameter.numbers && !(datum->numbers && match(*parameter.numbers, *datum->numbers, supplied))) {
      return std::nullopt;
    }
  }
  return traced.sizes().bind(std::move(supplied));
}

SectionBinding Section::bind(const Setup& setup, const Place& place, const Frame& frame) {
  return variants_.bind(
      frame, setup.options, [&] { return trace_section(setup.script, place, frame, history_); },
      [&](SectionVariant& variant, std::span<const i64> sizes) {
        if (setup.backend && variant.is_counted()) variant.compiled = compile(variant.traced, sizes, setup);
      });
}

}  // namespace fusile::sections
