#include "report/columns.h"

#include <algorithm>
#include <numeric>

namespace fusile {
namespace {

constexpr int kColumnGap = 2;
constexpr std::size_t kHangingIndent = 6;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80; }

/// The bytes of the first `width` characters.
std::size_t bytes_in(std::string_view text, int width) {
  return std::ranges::find_if(text, [&](char byte) { return starts_character(byte) && width-- == 0; }) - text.begin();
}

}  // namespace

int width_of(std::string_view text) { return static_cast<int>(std::ranges::count_if(text, starts_character)); }

std::string shortened(std::string_view text, int width) {
  if (width_of(text) <= width) return std::string(text);
  const int tail = (width - 1) / 2;
  return std::string(text.substr(0, bytes_in(text, width - 1 - tail)))
      .append("…")
      .append(text.substr(bytes_in(text, width_of(text) - tail)));
}

std::string wrapped(std::string_view text) {
  std::string lines;
  for (std::size_t indent = 0; !text.empty();) {
    const std::string_view room = text.substr(0, bytes_in(text, kLineWidth + 1 - static_cast<int>(indent)));
    std::size_t end = room.find('\n');
    const bool is_whole = end != std::string_view::npos;
    if (!is_whole) end = room.rfind(' ');
    // A word that fills a line is cut.
    const bool cuts_word = !is_whole && (end == std::string_view::npos || end < room.find_first_not_of(' '));
    if (cuts_word) end = bytes_in(room, kLineWidth - static_cast<int>(indent));
    lines.append(indent, ' ').append(room.substr(0, end)).push_back('\n');
    text.remove_prefix(cuts_word ? end : end + 1);
    indent = is_whole ? 0 : kHangingIndent;
  }
  return lines;
}

std::vector<std::string> aligned(const std::vector<std::vector<std::string>>& rows,
                                 const std::set<std::size_t>& text_columns) {
  std::vector<int> widths(rows.front().size());
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at) widths[at] = std::max(widths[at], width_of(row[at]));
  }
  const int total = std::reduce(widths.begin(), widths.end()) + (kColumnGap * static_cast<int>(widths.size() - 1));
  for (int excess = total - kLineWidth; excess > 0; --excess) --*std::ranges::max_element(widths);

  std::vector<std::string> lines;
  for (const std::vector<std::string>& row : rows) {
    std::string& line = lines.emplace_back();
    for (std::size_t at = 0; at < row.size(); ++at) {
      const std::string cell = shortened(row[at], widths[at]);
      const std::string padding(widths[at] - width_of(cell), ' ');
      line.append(at == 0 ? 0 : kColumnGap, ' ').append(text_columns.contains(at) ? cell + padding : padding + cell);
    }
  }
  return lines;
}

}  // namespace fusile
