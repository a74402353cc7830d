#include "backend/gpu/code.h"

#include <algorithm>

namespace fusile {
namespace {

constexpr std::size_t kIndent = 2;
constexpr std::size_t kLongestComment = 116;

/// A backslash joins lines, and so does the trigraph ??/. WGSL also ends a line at some non-ASCII characters.
bool is_unsafe_in_comment(char c) { return c < ' ' || c > '~' || c == '\\' || c == '?'; }

}  // namespace

void Code::open_block() {
  append("{");
  ++depth_;
}

void Code::close(std::string_view suffix) {
  --depth_;
  line("}}{}", suffix);
}

void Code::comment(std::string_view text) {
  std::string safe(text.substr(0, kLongestComment));
  std::ranges::replace_if(safe, is_unsafe_in_comment, '_');
  line("// {}", safe);
}

void Code::append(std::string_view lines) {
  do {
    const std::string_view first = lines.substr(0, lines.find('\n'));
    if (!first.empty()) text_.append(kIndent * depth_, ' ').append(first);
    text_ += '\n';
    lines.remove_prefix(std::min(first.size() + 1, lines.size()));
  } while (!lines.empty());
}

std::string Code::fresh(const std::string& stem) {
  const int earlier = uses_[stem]++;
  return earlier == 0 ? stem : fmt::format("{}_{}", stem, earlier);
}

}  // namespace fusile
