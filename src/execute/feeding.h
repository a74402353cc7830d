#pragma once

#include <memory>

#include "fusile/model.h"

namespace fusile {

/// The model that declares these inputs, if they override an initializer of `model` or give one of its scalars the
/// shape [1]. Null otherwise.
std::shared_ptr<Model::Impl> model_for(Model::Impl& model, const NamedArrays& inputs);

}  // namespace fusile
