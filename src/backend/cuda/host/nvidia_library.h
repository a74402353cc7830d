#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "backend/gpu/shared_library.h"

namespace fusile::cuda {

/// Looks for a library of CUDA `major` on the loader's path, among pip's packages beside Fusile, and in the toolkit.
/// `package` is its folder in pip's `nvidia` folder, where it has one of its own.
std::optional<SharedLibrary> find_nvidia_library(const std::string& file, std::string_view package, int major);

}  // namespace fusile::cuda
