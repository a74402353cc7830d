// Small helpers for messages and printers.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace fusile {

/// `spell(item)` for each item, with `separator` between.
template <typename Range, typename Spell>
std::string join(const Range& items, std::string_view separator, const Spell& spell) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += spell(item);
    first = false;
  }
  return text;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

/// A model's name without control codes, which would act on a terminal or end a comment.
inline std::string printable(std::string name) {
  for (char& c : name) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') c = '?';
  }
  return name;
}

/// Such as "[1, 128, 384]".
inline std::string shape_text(std::span<const std::int64_t> shape) { return "[" + join(shape) + "]"; }

}  // namespace fusile
