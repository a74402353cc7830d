// Prefetches into registers: loads that start before a product, so that they have arrived when its epilogue needs them.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "backend/cuda/products/operand.h"

namespace fusile::cuda {

/// The loads of `work` that need no other term, stand within `axes`, and differ along a row.
std::vector<TermId> plain_loads(const Nest& nest, const Work& work, IndexSet axes);

/// The arithmetic of `work`, for each element.
int instructions_of(const Nest& nest, const Work& work);

/// Those that hold `width` lanes of each load.
int registers_of(const Nest& nest, std::span<const TermId> loads, int width);

/// Declares the type `Fetched` and the function `fetch(line, vector)`, which may first take the number of the columns'
/// tile. Returns the loads as the members of a variable `fetched`.
std::map<TermId, Work::Lanes> write_prefetch(Scope scope, const Walk& walk, std::span<const TermId> loads,
                                             const Side& rows, const Side& columns, bool takes_tile);

}  // namespace fusile::cuda
