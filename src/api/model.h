// What stands behind the public Model.
#pragma once

#include <memory>

#include "fusile/model.h"
#include "graph/source.h"

namespace fusile {

Model make_model(std::shared_ptr<const Source> source, const Options& options);

}  // namespace fusile
