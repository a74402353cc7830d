#pragma once

#include <map>
#include <string>
#include <vector>

#include "fusile/model.h"
#include "fusile/tensor.h"

namespace fusile {

/// The initializers that an ONNX model also lists as inputs. A call may feed any of them; the others stay constants.
FUSILE_API std::vector<TensorInfo> overridable_initializers(const Model& model);

/// The model whose `inputs` have the initializers among these too, and a vector for each scalar that is given as one.
/// It is what `call` needs to take them.
FUSILE_API Model as_fed(const Model& model, const std::map<std::string, Tensor>& inputs);

}  // namespace fusile
