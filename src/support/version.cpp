#include "fusile/library.h"

namespace fusile {

std::string_view version() { return FUSILE_VERSION; }

}  // namespace fusile
