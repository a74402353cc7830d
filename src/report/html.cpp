// A Report as a page. The files of page/ draw it in the browser, from the report's JSON.
#include <algorithm>
#include <set>

#include "report/json.h"
#include "report/page_files.h"
#include "support/error.h"

namespace fusile {
namespace {

std::string_view file_text(std::string_view name) {
  const auto* found = std::ranges::find(kPageFileNames, name);
  FUSILE_ASSERT(found != kPageFileNames.end());
  return kPageFileTexts.at(found - kPageFileNames.begin());
}

/// Without a "<", nothing in it can end its script element or open a comment.
std::string embedded_json(Report report, std::string_view title) {
  std::set<int> codes;
  for (KernelReport& kernel : report.kernels) {
    if (!codes.insert(kernel.code).second) kernel.source.clear();
  }
  std::string safe;
  for (const char c : titled_json(report, title)) {
    safe += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return safe;
}

}  // namespace

std::string to_html(const Report& report, std::string_view title) {
  // One pass over the template, so that a name cannot be taken for a placeholder.
  std::string page;
  std::string_view rest = file_text("page.html");
  for (std::size_t open = rest.find("{{"); open != std::string_view::npos; open = rest.find("{{")) {
    const std::size_t close = rest.find("}}", open);
    const std::string_view name = rest.substr(open + 2, close - open - 2);
    page += rest.substr(0, open);
    page += name == "report" ? embedded_json(report, title) : std::string(file_text(name));
    rest.remove_prefix(close + 2);
  }
  return page.append(rest);
}

}  // namespace fusile
