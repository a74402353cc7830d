#include "ptx.h"

#include "grid.h"

namespace emulator {

struct Program {
  std::vector<Instruction> instructions;
  std::map<std::string, std::size_t> labels;
};

namespace {

constexpr std::array<std::string_view, 4> kSpecialRegisters{"%laneid", "%cluster_ctarank", "%cluster_nctarank",
                                                            "%lanemask_lt"};

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

const Decoder* decoder_of(const std::string& name) {
  static const std::array kTables{arithmetic_instructions(), barrier_instructions(), copy_instructions(),
                                  matrix_instructions(), warp_instructions()};
  const Decoder* best = nullptr;
  for (const std::vector<Decoder>& table : kTables) {
    for (const Decoder& decoder : table) {
      const bool matches = (name + ".").starts_with(std::string(decoder.name) + ".");
      if (matches && (best == nullptr || decoder.name.size() > best->name.size())) best = &decoder;
    }
  }
  return best;
}

class Parser {
 public:
  explicit Parser(const Assembly& assembly) : widths_(assembly.widths) {
    for (const std::string& statement : split(assembly.text, ";")) parse(statement);
  }

  Program program;

 private:
  void parse(std::string_view rest) {
    Instruction instruction;
    const auto take_word = [&] {
      // Braces that open or close a scope mean nothing here.
      rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n{}"), rest.size()));
      instruction.text = rest;
      const std::string word(rest.substr(0, rest.find_first_of(" \t\n")));
      rest.remove_prefix(word.size());
      return word;
    };
    std::string name = take_word();
    for (; name.ends_with(':'); name = take_word()) {
      program.labels[name.substr(0, name.size() - 1)] = program.instructions.size();
    }
    if (name.empty()) return;
    if (name == ".reg") {
      take_word();
      for (const std::string& declared : split(rest, ", \t\n")) declared_.push_back(declared);
      if (declared_.size() > Operands{}.declared.size()) instruction.refuse();
      return;
    }
    if (name.starts_with('@')) {
      instruction.runs_if = name[1] != '!';
      instruction.guard = value_of(name.substr(instruction.runs_if ? 1 : 2), instruction);
      name = take_word();
    }
    instruction.words = split(name, ".");
    if (instruction.words[0] == "bra") {
      instruction.label = split(rest, " \t\n").at(0);
    } else {
      parse_arguments(rest, instruction);
      const Decoder* const decoder = decoder_of(name);
      if (decoder == nullptr) instruction.refuse();
      if (decoder->least_capability > this_launch().kernel->capability) {
        fault(format("`%s` needs sm_%d", instruction.text.c_str(), decoder->least_capability));
      }
      instruction.action = decoder->decode(instruction);
    }
    program.instructions.push_back(std::move(instruction));
  }

  void parse_arguments(std::string_view text, Instruction& instruction) const {
    int depth = 0;
    std::string outer(text);
    for (char& character : outer) {
      depth += character == '{' || character == '[' ? 1 : character == '}' || character == ']' ? -1 : 0;
      if (character == ',' && depth == 0) character = ';';
    }
    for (const std::string& piece : split(outer, ";")) {
      Argument argument;
      for (const std::string& name : split(piece, "{}[], \t\n|+"))
        argument.values.push_back(value_of(name, instruction));
      if (piece.find('+') != std::string::npos) {
        if (argument.values.back().kind != Value::Kind::Literal) instruction.refuse();
        argument.offset = static_cast<i64>(argument.values.back().number);
        argument.values.pop_back();
      }
      if (!argument.values.empty()) instruction.arguments.push_back(std::move(argument));
    }
  }

  [[nodiscard]] Value value_of(const std::string& name, const Instruction& instruction) const {
    if (name == "_") return {};
    if (const auto found = std::ranges::find(declared_, name); found != declared_.end()) {
      return {Value::Kind::Declared, 8, static_cast<u64>(found - declared_.begin())};
    }
    const std::string_view special = std::string_view(name).substr(name.starts_with("%%") ? 1 : 0);
    if (const auto* found = std::ranges::find(kSpecialRegisters, special); found != kSpecialRegisters.end()) {
      return {Value::Kind::Special, 4, static_cast<u64>(found - kSpecialRegisters.begin())};
    }
    const bool is_operand = name.starts_with('%');
    const bool is_float = name.starts_with("0f") || name.starts_with("0F");
    char* end = nullptr;
    const u64 number = std::strtoull(name.c_str() + (is_operand ? 1 : is_float ? 2 : 0), &end, is_float ? 16 : 0);
    if (*end != '\0' || (is_operand && number >= widths_.size())) instruction.refuse();
    if (!is_operand) return {.number = number};
    return {Value::Kind::Operand, static_cast<u8>(widths_[number] - '0'), number};
  }

  std::string_view widths_;
  std::vector<std::string> declared_;
};

}  // namespace

int Instruction::choice(std::initializer_list<std::string_view> choices) const {
  const auto* const found = std::ranges::find_if(choices, [&](std::string_view word) { return has(word); });
  if (found == choices.end()) refuse();
  return static_cast<int>(found - choices.begin());
}

void Instruction::refuse() const { fault("the emulator does not know the instruction `" + text + "`"); }

u64 Operands::read_other(const Value& value) const {
  if (value.kind == Value::Kind::Literal) return value.number;
  if (value.kind == Value::Kind::Declared) return declared[value.number];
  const Thread& thread = this_thread();
  return std::array<u64, kSpecialRegisters.size()>{static_cast<u64>(thread.lane), thread.block->rank,
                                                   this_launch().cluster, (1U << thread.lane) - 1}
      .at(value.number);
}

Action do_nothing(const Instruction& /*instruction*/) {
  return [](Operands&) {};
}

void emulator_run(Assembly* assembly, void* const* addresses) {
  if (assembly->program == nullptr) assembly->program = new Program(Parser(*assembly).program);
  const Program& program = *assembly->program;
  Thread& thread = this_thread();
  Operands operands;  // NOLINT(cppcoreguidelines-pro-type-member-init): clearing takes longer than most instructions.
  operands.addresses = addresses;
  thread.operands = &operands;
  for (auto next = program.instructions.begin(); next != program.instructions.end();) {
    const Instruction& instruction = *next++;
    operands.instruction = &instruction;
    if ((operands.read(instruction.guard) != 0) != instruction.runs_if) continue;
    if (instruction.action) {
      instruction.action(operands);
    } else {
      next = program.instructions.begin() + static_cast<std::ptrdiff_t>(program.labels.at(instruction.label));
    }
  }
  thread.operands = nullptr;
}

}  // namespace emulator
