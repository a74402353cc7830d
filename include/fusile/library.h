// What concerns the library as a whole.
#pragma once

#include <string_view>

#include "fusile/error.h"

namespace fusile {

/// While a thread compiles, tunes, saves or runs a model's loop, it calls `check` about ten times a second. What that
/// throws ends the call, and leaves the model usable; it must not be an `Error`. Null removes the check.
FUSILE_API void set_interrupt_check(void (*check)());

FUSILE_API std::string_view version();

}  // namespace fusile
