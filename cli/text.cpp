#include "text.h"

#include <charconv>

namespace fusile::cli {

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::optional<std::int64_t> take_count(std::string_view& text) {
  std::int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || text.starts_with('-')) return std::nullopt;
  text.remove_prefix(end - text.data());
  return count;
}

}  // namespace fusile::cli
