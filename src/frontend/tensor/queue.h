// The operations that are waiting, in the whole process, and when they run.
#pragma once

#include <memory>

#include "frontend/tensor/node.h"

namespace fusile::lazy {

/// The operation is complete.
Tensors enqueue(const std::shared_ptr<const Operation>& operation, Tensors operands);

/// One with a single result. A result that is `weak` stands for a number, as its operands do.
Tensor enqueue_single(const std::shared_ptr<const Operation>& operation, Tensors operands, bool weak);

/// These complete the operation first.
Tensor enqueue(Operation operation, Tensors operands, Rule rule, bool weak = false);
Tensors enqueue_list(Operation operation, Tensors operands, ListRule rule);

/// The same for a tensor that is made from no data. Unless it is part of a function, it is computed at once: a loop's
/// first trip then has the same work as the others.
Tensor create(Operation operation, Tensors operands, Rule rule, std::optional<Device> device);

Array read(const Tensor& x);

}  // namespace fusile::lazy
