#include "backend/gpu/task.h"

#include <fmt/core.h>

#include <array>

#include "support/hash.h"

namespace fusile {

std::string kernel_name(const Kernel& kernel, PartKind kind) {
  constexpr std::array kNames{"map", "reduce", "fft", "contract", "chain", "segment"};
  return fmt::format("fusile_{}_{:.6}", kNames.at(static_cast<std::size_t>(kind)), digest_of(to_string(kernel)).hex());
}

}  // namespace fusile
