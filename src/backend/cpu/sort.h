// The stable sort behind a nest that sorts. Generated code leaves the keys where their order is wanted.
#pragma once

#include <cstddef>

#include "support/arithmetic.h"

namespace fusile::cpu {

/// For a row of `length` keys.
i64 sort_scratch_bytes(i64 length);

/// Replaces the int64 keys of `row`, which may be unaligned, with the positions that put them in order.
void replace_with_order(std::byte* row, i64 length, std::byte* scratch);

}  // namespace fusile::cpu
