// Python functions as composites and passes.
#pragma once

#include "fusile/extensions.h"
#include "text.h"

namespace fusile::python {

decltype(Extensions::composites) to_composites(nb::handle value);
std::vector<Pass> to_passes(nb::handle value);

}  // namespace fusile::python
