// Text that fits a terminal. A width counts UTF-8 characters.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace fusile {

inline constexpr int kLineWidth = 120;

int width_of(std::string_view text);

/// With "…" in place of the middle, if it is wider.
std::string shortened(std::string_view text, int width);

/// Breaks each long line at spaces, and indents the rest of it. The text ends with a line feed.
std::string wrapped(std::string_view text);

/// The rows of a table as lines of one width. Numbers stand at the right; text at the left, shortened to fit a line.
std::vector<std::string> aligned(const std::vector<std::vector<std::string>>& rows,
                                 const std::set<std::size_t>& text_columns);

}  // namespace fusile
