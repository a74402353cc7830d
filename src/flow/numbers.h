// Counters, conditions and shapes that the host can follow by itself, so that it need not wait for a device.
#pragma once

#include <optional>
#include <vector>

#include "ops/value.h"

namespace fusile::flow {

/// The elements of a short integer or bool tensor, if expressions give them for all sizes. It records no guard.
std::optional<std::vector<Expr>> numbers_of(ops::Value x);

/// The value of a scalar, if it is the same for all sizes and all data.
std::optional<i64> constant_of(ops::Value scalar);

}  // namespace fusile::flow
