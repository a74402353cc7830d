// What bounds a launch whatever its schedule: the bytes that it moves, and the rate of its products.
#pragma once

#include <map>

#include "nest/scheduler.h"

namespace fusile {

/// By tensor. An element counts once, however often it is read, but for those that sparse rows gather.
std::map<int, double> bytes_moved(std::span<const Nest> nests, TensorTable tensors, const Setting& setting);

/// Whether the kernel before is likely to have left the tensor in the shared cache, or the next to find it there.
bool stays_in_cache(const TensorFacts& tensor, const Setting& setting);

/// The rate at which one worker multiplies operands of this product's types.
double flops_per_us_of(const Term& product, const Target& target);

}  // namespace fusile
