#pragma once

#include <vector>

#include "fusile/model.h"

namespace fusile {

/// The initializers that an ONNX model also lists as inputs. A call may feed any of them; the others stay constants.
FUSILE_API std::vector<TensorInfo> overridable_initializers(const Model& model);

}  // namespace fusile
