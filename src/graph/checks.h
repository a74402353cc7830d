// A check is a gather whose index is out of range unless a claim holds. The name of its origin is that claim.
#pragma once

#include <string_view>

namespace fusile {

/// The type of its origin.
inline constexpr std::string_view kCheck = "the check that";

}  // namespace fusile
