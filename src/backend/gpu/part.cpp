#include "backend/gpu/part.h"

#include <fmt/core.h>

#include <array>

#include "backend/gpu/machine.h"
#include "nest/expressions.h"
#include "support/hash.h"

namespace fusile {

std::string SharedMemory::reserve(const std::string& name, SharedArray array) {
  array.count = std::max(array.count, arrays_[name].count);
  arrays_[name] = std::move(array);
  return name;
}

void SharedMemory::include(const SharedMemory& other) {
  for (const auto& [name, array] : other.arrays_) reserve(name, array);
}

i64 SharedMemory::bytes() const {
  i64 total = 0;
  for (const auto& [name, array] : arrays_) total += round_up(array.element_bytes * array.count, kVectorBytes);
  return total;
}

PartScope::PartScope(const Task& task, Part& part)
    : scope(task.nest, task.machine.dialect(), part.code),
      block(scope.adopt_index(Block, part.blocks, {"block"})),
      thread(scope.adopt_index(Thread, part.threads, {"thread"})) {}

std::string kernel_name(const Kernel& kernel, PartKind kind) {
  constexpr std::array kNames{"map", "reduce", "fft", "contract", "chain", "segment", "fold"};
  return fmt::format("fusile_{}_{:.6}", kNames.at(static_cast<std::size_t>(kind)),
                     digest_of(computation_text(kernel)).hex());
}

}  // namespace fusile
