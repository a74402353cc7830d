#include "backend/webgpu/host/bindings.h"

#include <array>

#include "backend/gpu/scope.h"
#include "backend/webgpu/dialect.h"
#include "support/dtype.h"
#include "support/text.h"

namespace fusile::webgpu {
namespace {

constexpr std::array kLanes{0, 1, 2, 3};

std::string load_name(int buffer, int lanes, bool is_guarded) {
  return fmt::format("load{}_{}{}", lanes == 1 ? "" : "4", buffer_name(buffer), is_guarded ? "_if" : "");
}
std::string store_name(int buffer, int lanes) {
  return fmt::format("store{}_{}", lanes == 1 ? "" : "4", buffer_name(buffer));
}
std::string fault_name(int buffer) { return "report_" + buffer_name(buffer); }

class Binding {
 public:
  Binding(int position, const Buffer& buffer, const Identifiers& used)
      : position_(position), name_(buffer_name(position)), buffer_(buffer), used_(used) {}

  [[nodiscard]] bool is_used() const { return loads(1) || loads(4) || stores(1) || stores(4); }

  void write(Code& code, int number, const Abilities& abilities) {
    const bool is_native_half = buffer_.dtype == DType::Float16 && abilities.has_float16;
    const bool is_packed = bytes_of(buffer_.dtype) < 4 && !is_native_half;
    per_word_ = is_packed ? 4 / static_cast<int>(bytes_of(buffer_.dtype)) : 1;
    stored_ = is_native_half ? "f16" : dialect().type(buffer_.dtype);
    // A write to one lane of a vector may write the others too.
    holds_vectors_ = !is_packed && (loads(4) || stores(4)) && !stores(1);
    is_atomic_ = is_packed && stores(1);
    const std::string element = is_atomic_       ? "atomic<u32>"
                                : is_packed      ? "u32"
                                : holds_vectors_ ? fmt::format("vec4<{}>", stored_)
                                                 : stored_;
    code.line("");
    code.line("@group(0) @binding({}) var<storage, {}> {}: array<{}>;", number, buffer_.written ? "read_write" : "read",
              name_, element);
    for (const int lanes : {1, 4}) {
      if (loads(lanes)) write_load(code, lanes);
      if (stores(lanes)) write_store(code, lanes);
    }
  }

 private:
  [[nodiscard]] bool loads(int lanes) const {
    return used_.contains(load_name(position_, lanes, false)) || used_.contains(load_name(position_, lanes, true));
  }
  [[nodiscard]] bool stores(int lanes) const { return used_.contains(store_name(position_, lanes)); }
  [[nodiscard]] std::string type(int lanes) const {
    return lanes == 1 ? std::string(dialect().type(buffer_.dtype)) : vector_type(buffer_.dtype);
  }
  [[nodiscard]] int bits() const { return 32 / per_word_; }
  [[nodiscard]] DType bits_type() const { return per_word_ == 2 ? DType::UInt16 : DType::UInt8; }

  void open(Code& code, const std::string& header) const {
    code.open("fn {}", header);
    code.line("let at = u32(offset{});", buffer_.written ? "" : " + arguments." + name_);
  }

  [[nodiscard]] std::string word(int after) const {
    return fmt::format("{}[at / {}{}]", name_, per_word_, after > 0 ? " + 1" : "");
  }

  /// The element that lies `shift` bits up in a word.
  [[nodiscard]] std::string unpacked(int word_number, const std::string& shift) const {
    const std::string whole = is_atomic_ ? fmt::format("atomicLoad(&{})", word(word_number)) : word(word_number);
    const std::string field = fmt::format("extractBits({}, {}, {}u)", whole, shift, bits());
    return buffer_.dtype == DType::Bool ? field + " != 0" : bitcast(field, bits_type(), buffer_.dtype);
  }

  [[nodiscard]] std::string packed(const std::string& value) const {
    return buffer_.dtype == DType::Bool ? fmt::format("u32({})", value) : bitcast(value, buffer_.dtype, bits_type());
  }

  [[nodiscard]] std::string loaded(int lanes) const {
    if (holds_vectors_) return fmt::format("{}[at / 4]{}", name_, lanes == 1 ? "[at % 4]" : "");
    if (lanes == 1)
      return per_word_ == 1 ? name_ + "[at]" : unpacked(0, fmt::format("at % {} * {}", per_word_, bits()));
    return join(kLanes, ", ", [&](int lane) {
      return per_word_ == 1 ? fmt::format("{}[at + {}]", name_, lane)
                            : unpacked(lane / per_word_, fmt::format("{}u", lane % per_word_ * bits()));
    });
  }

  void write_load(Code& code, int lanes) const {
    const std::string plain = load_name(position_, lanes, false);
    open(code, fmt::format("{}(offset: i32) -> {}", plain, type(lanes)));
    const bool lists_halves = stored_ == "f16" && lanes == 4 && !holds_vectors_;
    code.line("return {}({});", type(lanes), lists_halves ? fmt::format("vec4({})", loaded(lanes)) : loaded(lanes));
    code.close();
    const std::string guarded = load_name(position_, lanes, true);
    if (!used_.contains(guarded)) return;
    code.open("fn {}(offset: i32, guard: bool) -> {}", guarded, type(lanes));
    code.line("if (guard) {{ return {}(offset); }}", plain);
    code.line("return {}();", type(lanes));
    code.close();
  }

  void write_store(Code& code, int lanes) const {
    open(code, fmt::format("{}(offset: i32, value: {})", store_name(position_, lanes), type(lanes)));
    if (holds_vectors_) {
      code.line("{}[at / 4] = vec4<{}>(value);", name_, stored_);
    } else if (lanes == 4) {
      write_lane_stores(code);
    } else if (per_word_ == 1) {
      code.line("{}[at] = {}(value);", name_, stored_);
    } else {
      code.comment("Other threads may be writing the rest of the word.");
      code.line("var old = atomicLoad(&{});", word(0));
      code.open("loop");
      code.line("let wanted = insertBits(old, {}, at % {} * {}, {}u);", packed("value"), per_word_, bits(), bits());
      code.line("let attempt = atomicCompareExchangeWeak(&{}, old, wanted);", word(0));
      code.line("if (attempt.exchanged) {{ break; }}");
      code.line("old = attempt.old_value;");
      code.close();
    }
    code.close();
  }

  void write_lane_stores(Code& code) const {
    for (int first = 0; first < 4; first += per_word_) {
      if (per_word_ == 1) {
        code.line("{0}[at + {1}] = {2}(value[{1}]);", name_, first, stored_);
        continue;
      }
      const std::string whole = join(std::span(kLanes).first(per_word_), " | ", [&](int lane) {
        return fmt::format("({} << {})", packed(fmt::format("value[{}]", first + lane)), lane * bits());
      });
      code.append(is_atomic_ ? fmt::format("atomicStore(&{}, {});", word(first), whole)
                             : fmt::format("{} = {};", word(first), whole));
    }
  }

  int position_;
  std::string name_;
  const Buffer& buffer_;
  const Identifiers& used_;
  std::string stored_;
  int per_word_ = 1;
  bool holds_vectors_ = false;
  bool is_atomic_ = false;
};

void write_faults(Code& code, const Shader& shader) {
  code.line("");
  code.line("@group(0) @binding({}) var<storage, read_write> faults: array<atomic<u32>>;", shader.buffers.size() + 1);
  for (const int fault : shader.faults) {
    code.open("fn {}(index: i64)", fault_name(fault));
    code.line("let at = arguments.{} * {};", buffer_name(fault), kFaultWords);
    code.line("if (atomicExchange(&faults[at], 1u) != 0) {{ return; }}");
    code.line("atomicStore(&faults[at + 1], bitcast<u32>(i32(index)));");
    code.line("atomicStore(&faults[at + 2], bitcast<u32>(i32(index >> 32)));");
    code.close();
  }
}

}  // namespace

std::string call_load(int buffer, int lanes, std::string_view offset, std::string_view guard) {
  return fmt::format("{}({}{}{})", load_name(buffer, lanes, !guard.empty()), offset, guard.empty() ? "" : ", ", guard);
}

std::string call_store(int buffer, int lanes, std::string_view offset, std::string_view value) {
  return fmt::format("{}({}, {});", store_name(buffer, lanes), offset, value);
}

std::string call_fault(int buffer, std::string_view index) { return fmt::format("{}({});", fault_name(buffer), index); }

std::vector<int> buffers_used(const Kernel& kernel, const Identifiers& used) {
  std::vector<int> buffers;
  for (int position = 0; position < std::ssize(kernel.buffers); ++position) {
    if (Binding(position, kernel.buffers[position], used).is_used()) buffers.push_back(position);
  }
  return buffers;
}

void write_bindings(Code& code, const Kernel& kernel, const Identifiers& used, const Abilities& abilities,
                    Shader& shader) {
  shader.buffers = buffers_used(kernel, used);
  for (int position = 0; position < std::ssize(kernel.buffers); ++position) {
    if (used.contains(fault_name(position))) shader.faults.push_back(position);
  }
  shader.binds_faults = !shader.faults.empty() || used.contains("faults");

  code.open("struct Arguments");
  for (const int id : kernel.sizes) code.line("{}: i64,", size_name(id));
  for (const auto* list : {&shader.buffers, &shader.faults}) {
    for (const int position : *list) code.line("{}: i32,", buffer_name(position));
  }
  code.line("zero: u32,");
  code.close();
  code.line("@group(0) @binding(0) var<uniform> arguments: Arguments;");
  for (int number = 1; const int position : shader.buffers) {
    Binding(position, kernel.buffers[position], used).write(code, number++, abilities);
  }
  if (shader.binds_faults) write_faults(code, shader);
}

}  // namespace fusile::webgpu
