#pragma once

#include <string>
#include <string_view>

namespace emulator {

/// CUDA C++ as plain C++, line for line: each `asm` calls `emulator_run`, and each `extern __shared__` array points to
/// the running block's memory. What the preprocessor can replace is left to builtins.cuh.
std::string translate(std::string_view source);

}  // namespace emulator
