#pragma once

#include <vector>

#include "support/arithmetic.h"

namespace fusile {

/// Of an array. Fails on a negative size, and on a count past 64 bits.
i64 element_count(const std::vector<i64>& shape);

}  // namespace fusile
