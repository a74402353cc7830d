// What stands behind the public Model.
#pragma once

#include <memory>

#include "flow/source.h"
#include "fusile/model.h"

namespace fusile {

namespace saved {
struct Origin;
}  // namespace saved

Model make_model(std::shared_ptr<const Source> source, const Options& options,
                 std::shared_ptr<const saved::Origin> origin = nullptr);

}  // namespace fusile
