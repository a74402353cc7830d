#pragma once

#include <string>

namespace fusile {

/// Tells this build of the library from every other, so that no cache outlives the compiler that filled it.
const std::string& build_id();

}  // namespace fusile
