// Finds the float32 terms that may be computed in fewer instructions, because all that comes of them is rounded to 16
// bits, and that rounding is coarser than the shortcut's error.
#pragma once

#include <string_view>
#include <vector>

#include "nest/nest.h"

namespace fusile {

/// Another way to a term's value. It may reach past the term's own operands.
struct Shortcut {
  /// A format with a field for each operand; empty if there is no shortcut. The language must define `fma`, and the
  /// functions `fast_*` that shortcuts.cpp names.
  std::string_view spelling;
  std::vector<TermId> operands;
};

/// By term.
std::vector<Shortcut> find_shortcuts(const Nest& nest);

}  // namespace fusile
