// Kernels reach buffers through small functions, which hide how a binding holds its elements: as vectors where they
// are read so, and packed into words where they are narrow.
#pragma once

#include <set>
#include <string>

#include "backend/gpu/code.h"
#include "backend/webgpu/generator.h"

namespace fusile::webgpu {

/// `lanes` is 1, or 4 at an offset that is a multiple of 4. The guard may be empty.
std::string call_load(int buffer, int lanes, std::string_view offset, std::string_view guard);
/// These two are whole statements.
std::string call_store(int buffer, int lanes, std::string_view offset, std::string_view value);
std::string call_fault(int buffer, std::string_view index);

using Identifiers = std::set<std::string, std::less<>>;

/// The buffers that code with these identifiers loads or stores.
std::vector<int> buffers_used(const Kernel& kernel, const Identifiers& used);

/// Declares the bindings and the functions that such code needs, and notes the former in `shader`.
void write_bindings(Code& code, const Kernel& kernel, const Identifiers& used, const Abilities& abilities,
                    Shader& shader);

}  // namespace fusile::webgpu
