// Small pieces of formatting and parsing.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "fusile/error.h"

namespace fusile::cli {

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

/// Such as "1, 128".
std::string comma_separated(std::span<const std::int64_t> numbers);

/// Removes `prefix` from the front of `text`, if it is there.
bool take(std::string_view& text, std::string_view prefix);

/// Removes a non-negative decimal number from the front of `text`, if one is there and fits.
std::optional<std::int64_t> take_count(std::string_view& text);

}  // namespace fusile::cli
