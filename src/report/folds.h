// Finds repeated layers: runs of launches that go through the same compiled code, on as much data, again and again.
#pragma once

#include <vector>

#include "fusile/report.h"

namespace fusile {

/// `count` layers of `period` kernels each.
struct Repeat {
  int start = 0;
  int period = 1;
  int count = 1;

  [[nodiscard]] int end() const { return start + (period * count); }
};

/// In order, and each of at least two layers. Those that hide the most are taken first.
std::vector<Repeat> find_repeats(const std::vector<KernelReport>& kernels);

}  // namespace fusile
