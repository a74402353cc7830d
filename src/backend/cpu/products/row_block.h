// Which rows a task of a nest with products has.
#pragma once

#include <optional>

#include "backend/cpu/driver.h"

namespace fusile::cpu {

/// The `rows` of one point of the batch are cut into `blocks`, and this is the one with that `number`.
struct RowBlock {
  i64 batch = 0;
  Range rows;
  i64 blocks = 1;
  i64 number = 0;
};

/// Nothing for a task that the groups of a ragged batch leave over.
std::optional<RowBlock> row_block_of(const Task& task);

}  // namespace fusile::cpu
