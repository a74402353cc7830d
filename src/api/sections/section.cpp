#include "api/sections/section.h"

#include "api/sections/section_tracer.h"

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

std::optional<SectionBinding> Section::find(const Frame& frame, const Options& options) const {
  const std::scoped_lock lock(variants_mutex_);
  for (const std::unique_ptr<const SectionVariant>& variant : variants_) {
    auto sizes = variant->bind(frame);
    if (sizes && (!variant->compiled || variant->compiled->fits(*sizes, options))) {
      return SectionBinding{*variant, std::move(*sizes)};
    }
  }
  return std::nullopt;
}

SectionBinding Section::bind(const Setup& setup, const Place& place, const Frame& frame) {
  if (auto binding = find(frame, setup.options)) return std::move(*binding);
  const std::scoped_lock compiling(compiling_);
  if (auto binding = find(frame, setup.options))
    return std::move(*binding);  // Another call may have compiled it meanwhile.

  std::unique_ptr<SectionVariant> variant = trace_section(setup.script, place, frame, history_);
  const auto bound_sizes = [&] {
    auto sizes = variant->bind(frame);
    if (!sizes) FUSILE_UNREACHABLE();
    return std::move(*sizes);
  };
  if (setup.backend && !variant->traced.outputs().empty()) {
    variant->compiled = compile(variant->traced, bound_sizes(), setup.backend, setup.options);
  }
  std::vector<i64> sizes = bound_sizes();
  const std::scoped_lock lock(variants_mutex_);
  return {*variants_.emplace_back(std::move(variant)), std::move(sizes)};
}

std::vector<const SectionVariant*> Section::variants() const {
  const std::scoped_lock lock(variants_mutex_);
  std::vector<const SectionVariant*> all;
  all.reserve(variants_.size());
  for (const std::unique_ptr<const SectionVariant>& variant : variants_) all.push_back(variant.get());
  return all;
}

}  // namespace fusile::sections
