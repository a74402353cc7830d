#include "backend/webgpu/library.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <vector>

#include "backend/webgpu/device_files.h"
#include "support/error.h"

namespace fusile::webgpu {
namespace {

bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

/// Identifiers and numbers, outside comments.
std::vector<std::string_view> words_in(std::string_view code) {
  std::vector<std::string_view> words;
  while (!code.empty()) {
    std::size_t length = std::ranges::find_if_not(code, is_in_word) - code.begin();
    if (length > 0) words.push_back(code.substr(0, length));
    if (code.starts_with("//")) length = std::min(code.find('\n'), code.size());
    code.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return words;
}

using Definitions = std::map<std::string_view, std::string_view>;

Definitions read_definitions() {
  Definitions definitions;
  for (std::string_view rest : kDeviceFileTexts) {
    // A whole shader is no part of the library.
    if (rest.find("@compute") != std::string_view::npos) continue;
    while (!rest.empty()) {
      const std::string_view text = rest.substr(0, std::min(rest.find("\n\n"), rest.size() - 1) + 1);
      if (const auto words = words_in(text); words.size() > 1) definitions[words[1]] = text;
      rest.remove_prefix(std::min(text.size() + 1, rest.size()));
    }
  }
  return definitions;
}

std::string instantiate(std::string_view text, char placeholder, std::string_view type) {
  std::string result;
  const char* copied = text.data();
  for (const std::string_view word : words_in(text)) {
    if (word.back() != placeholder || (word.size() > 1 && word[word.size() - 2] != '_')) continue;
    result.append(copied, &word.back()).append(type);
    copied = &word.back() + 1;
  }
  return result.append(copied, text.data() + text.size());
}

std::optional<std::string> definition_of(std::string_view name) {
  static const Definitions kDefinitions = read_definitions();
  if (const auto own = kDefinitions.find(name); own != kDefinitions.end()) return std::string(own->second);
  const std::string_view stem = name.substr(0, name.rfind('_') + 1);
  const std::string_view type = name.substr(stem.size());
  const bool is_number = type.size() == 3 && (type.ends_with("32") || type.ends_with("64"));
  if (stem.empty() || (!is_number && type != "bool")) return std::nullopt;
  for (const char placeholder : {!is_number ? 'T' : type.front() == 'f' ? 'F' : 'I', 'T'}) {
    const auto generic = kDefinitions.find(std::string(stem) + placeholder);
    if (generic != kDefinitions.end()) return instantiate(generic->second, placeholder, type);
  }
  return std::nullopt;
}

}  // namespace

std::string_view device_file(std::string_view name) {
  const auto* const found = std::ranges::find(kDeviceFileNames, name);
  FUSILE_ASSERT(found != kDeviceFileNames.end());
  return kDeviceFileTexts.at(found - kDeviceFileNames.begin());
}

std::set<std::string, std::less<>> identifiers_in(std::string_view code) {
  std::set<std::string, std::less<>> identifiers;
  for (const std::string_view word : words_in(code)) identifiers.emplace(word);
  return identifiers;
}

std::string definitions_for(std::string_view code) {
  std::string text;
  auto seen = identifiers_in(code);
  std::vector<std::string> names(seen.begin(), seen.end());
  for (std::size_t next = 0; next < names.size(); ++next) {
    const std::optional<std::string> definition = definition_of(names[next]);
    if (!definition) continue;
    text += "\n" + *definition;
    for (const std::string_view word : words_in(*definition)) {
      if (seen.emplace(word).second) names.emplace_back(word);
    }
  }
  return text;
}

}  // namespace fusile::webgpu
