#pragma once

#include <fmt/core.h>

#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace fusile {

/// Source text in a language with braces, indented as it is written.
class Code {
 public:
  template <typename... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    append(fmt::format(text, std::forward<Args>(args)...));
  }

  /// Writes `header {`.
  template <typename... Args>
  void open(fmt::format_string<Args...> header, Args&&... args) {
    append(fmt::format(header, std::forward<Args>(args)...) + " {");
    ++depth_;
  }
  /// Writes `{`.
  void open_block();
  void close(std::string_view suffix = "");

  /// One line of comment. The text may be a model's: whatever could end the comment, or extend it, is replaced.
  void comment(std::string_view text);

  /// Appends whole lines, at the current indentation.
  void append(std::string_view lines);

  /// A name that has not been given out before: `stem`, and from then on `stem_1`, `stem_2`, ….
  std::string fresh(const std::string& stem);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  int depth_ = 0;
  std::map<std::string, int> uses_;
};

}  // namespace fusile
