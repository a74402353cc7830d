// The two ways to fail. Both throw fusile::Error, because a library must never end its host's process.
#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "fusile/error.h"

namespace fusile {

/// Refuses something that the user gave. Say what was expected and what came.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

[[noreturn]] void internal_error(const char* what, const char* file, int line);

}  // namespace fusile

/// States an invariant of Fusile's own. It is checked in every build.
#define FUSILE_ASSERT(condition) ((condition) ? void() : ::fusile::internal_error(#condition, __FILE_NAME__, __LINE__))
#define FUSILE_UNREACHABLE() ::fusile::internal_error("unreachable code", __FILE_NAME__, __LINE__)
