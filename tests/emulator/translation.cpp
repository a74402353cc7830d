#include "translation.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <vector>

#include "card.h"

namespace emulator {
namespace {

bool is_in_name(char character) { return std::isalnum(static_cast<u8>(character)) != 0 || character == '_'; }

/// Takes a name, a number, a literal, a comment or one character off the front of `rest`.
std::string_view take_token(std::string_view& rest) {
  if (rest.empty()) throw std::runtime_error("the source ends within a statement");
  std::size_t end = 1;
  if (rest.starts_with("//")) {
    end = rest.find('\n');
  } else if (rest.starts_with("/*")) {
    end = rest.find("*/") + 2;
  } else if (rest.starts_with("\\\n")) {
    end = 2;
  } else if (rest[0] == '"' || rest[0] == '\'') {
    while (rest.at(end) != rest[0]) end += rest[end] == '\\' ? 2 : 1;
    ++end;
  } else if (is_in_name(rest[0])) {
    while (end < rest.size() && (is_in_name(rest[end]) || rest[end] == '\'')) ++end;
  }
  const std::string_view token = rest.substr(0, end);
  rest.remove_prefix(token.size());
  return token;
}

bool is_blank(std::string_view token) {
  return token == " " || token.ends_with('\n') || token.starts_with("//") || token.starts_with("/*");
}

/// What lies between the colons of the parentheses that `rest` begins with, split at the commas, each on one line.
std::vector<std::vector<std::string>> take_sections(std::string_view& rest) {
  while (take_token(rest) != "(") continue;
  std::vector<std::vector<std::string>> sections{{""}};
  for (int depth = 0;;) {
    const std::string_view token = take_token(rest);
    depth += token == "(" ? 1 : token == ")" ? -1 : 0;
    if (depth < 0) return sections;
    if (depth == 0 && token == ":") {
      sections.push_back({""});
    } else if (depth == 0 && token == ",") {
      sections.back().emplace_back();
    } else {
      sections.back().back() += is_blank(token) ? " " : token;
    }
  }
}

struct Constraint {
  const char* type;
  char width;
};

Constraint constraint_of(char letter) {
  switch (letter) {
    case 'h': return {"unsigned short", '2'};
    case 'r': return {"unsigned", '4'};
    case 'f': return {"float", '4'};
    case 'd': return {"double", '8'};
    case 'l':
    case 'n': return {"unsigned long long", '8'};
    default: throw std::runtime_error(format("the emulator does not know the asm constraint \"%c\"", letter));
  }
}

std::string take_assembly(std::string_view& rest) {
  std::vector<std::vector<std::string>> sections = take_sections(rest);
  sections.resize(3);
  std::string declarations;
  std::string addresses;
  std::string widths;
  for (const int section : {1, 2}) {
    for (const std::string& operand : sections[section]) {
      const std::size_t open = operand.find('(');
      if (open == std::string::npos) continue;
      const char letter = operand[operand.rfind('"', open) - 1];
      const auto [type, width] = constraint_of(letter);
      const std::string value = operand.substr(open);
      const std::string copy = format("emulator_input%zu", widths.size());
      if (letter != 'n') declarations += format("static_assert(sizeof%s == %c); ", value.c_str(), width);
      if (section == 2) {
        declarations +=
            format("%s auto %s = (%s)%s; ", letter == 'n' ? "constexpr" : "", copy.c_str(), type, value.c_str());
      }
      addresses += "(void*)&" + (section == 2 ? copy : value) + ", ";
      widths += width;
    }
  }
  return format(
      "do { %sstatic ::emulator::Assembly emulator_assembly{%s, \"%s\"}; void* const emulator_operands[] = "
      "{%snullptr}; "
      "::emulator::emulator_run(&emulator_assembly, emulator_operands); } while (false)",
      declarations.c_str(), sections[0][0].c_str(), widths.c_str(), addresses.c_str());
}

std::string take_shared_array(std::string_view& rest) {
  std::string_view type;
  std::string_view name;
  for (std::string_view token; (token = take_token(rest)) != "[";) {
    if (is_blank(token)) continue;
    type = name;
    name = token;
  }
  take_token(rest);
  const std::string pointer = std::string(type) + "* const&";
  return "static " + pointer + " " + std::string(name) + " = *(" + std::string(type) +
         "**)&::emulator::emulator_registers.shared_memory";
}

}  // namespace

std::string translate(std::string_view source) {
  std::string host;
  while (!source.empty()) {
    const std::string_view before = source;
    const std::string_view token = take_token(source);
    if (token == "__shared__") throw std::runtime_error("the emulator has only `extern __shared__` memory");
    if (token != "asm" && !before.starts_with("extern __shared__")) {
      host += token;
      continue;
    }
    host += token == "asm" ? take_assembly(source) : take_shared_array(source);
    // A splice keeps the numbers of the lines, both within a macro and without.
    for (auto lines = std::count(before.begin(), before.end() - source.size(), '\n'); lines > 0; --lines)
      host += "\\\n";
  }
  return host;
}

}  // namespace emulator
