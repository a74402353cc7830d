// Which launches of a run must wait for which, so that a device can overlap the others.
#pragma once

#include <span>
#include <vector>

#include "runtime/launch_list.h"

namespace fusile {

/// For each launch, the earlier ones that write what it reads or writes, or read what it writes; less those that
/// precede another of them. Tensors share memory exactly if they have the same number in `places`.
std::vector<std::vector<int>> find_predecessors(std::span<const Launch> launches, std::span<const int> places);

}  // namespace fusile
