// Lends an empty LLVM module to code that fills and compiles it, and survives LLVM's running out of memory.
#pragma once

#include <functional>
#include <string>

#include "backend/cpu/codegen/ir.h"

namespace fusile::cpu {

/// Returns what `use` does. Throws fusile::Error if there is not enough memory.
std::string with_module(const std::function<std::string(Ir&)>& use);

}  // namespace fusile::cpu
