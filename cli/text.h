// Small pieces of formatting and parsing.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "support/error.h"
#include "support/text.h"

namespace fusile::cli {

/// Removes `prefix` from the front of `text`, if it is there.
bool take(std::string_view& text, std::string_view prefix);

/// Removes a non-negative decimal number from the front of `text`, if one is there and fits.
std::optional<std::int64_t> take_count(std::string_view& text);

}  // namespace fusile::cli
