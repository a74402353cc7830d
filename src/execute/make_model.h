#pragma once

#include <memory>

#include "compile/pipeline.h"
#include "flow/source.h"
#include "fusile/model.h"

namespace fusile {

namespace saved {
struct Origin;
}  // namespace saved

Model make_model(std::shared_ptr<const Source> source, Toolchain toolchain,
                 std::shared_ptr<const saved::Origin> origin = nullptr);

}  // namespace fusile
