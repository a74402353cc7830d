// The device-neutral form of one launch. It knows nothing of the graph, so twelve equal layers give one kernel.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "nest/nest.h"

namespace fusile {

struct Buffer {
  DType dtype = DType::Float32;
  /// A written buffer overlaps no other buffer of the launch.
  bool written = false;
  /// No launch of the run writes it. Noted only where `Target::has_dependent_launch`.
  bool read_only = false;
  /// Written and also read. An element is then loaded only for the value that one store writes over it.
  bool updated = false;
};

struct Kernel {
  /// In the nests, `tensor` is a position in this list. A buffer in host memory may be unaligned.
  std::vector<Buffer> buffers;
  /// Independent of each other: they may run in any order, or at once. No extent is zero at run time.
  std::vector<Nest> nests;
  /// The ids of the size symbols that the nests use, ascending.
  std::vector<int> sizes;
  /// By id, the values to schedule for. The kernel must be right for all values within the symbols' bounds.
  std::vector<i64> typical_sizes;
  /// Which of the back end's schedules to take, where it has several. The first is its own best guess.
  int schedule = 0;
  /// The model's names for the first nodes that became this kernel. For comments only, and not part of its identity.
  std::vector<std::string> node_names;
};

/// The size symbols that `nests` use, by id, with their bounds.
std::map<int, Interval> sizes_in(const std::vector<Nest>& nests);

/// The positions of the buffers that the nest's loads and stores use.
std::set<int> buffers_in(const Nest& nest);

/// The kernel in full, but for `node_names`: kernels with the same text are interchangeable.
std::string to_string(const Kernel& kernel);

}  // namespace fusile
