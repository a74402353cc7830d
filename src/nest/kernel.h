// The device-neutral form of one launch. It knows nothing of the graph, so twelve equal layers give one kernel.
#pragma once

#include <map>
#include <optional>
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

/// Makes a kernel run its nests in order, and some of them once for each step of a fold that has no merge.
struct SerialFold {
  Expr steps;
  /// The size symbol that holds the number of the step. It is not among `Kernel::sizes`.
  int counter = 0;
  /// The nests of a step, by position. Those before them make the first states, and those after store the last.
  std::size_t step_begin = 0;
  std::size_t step_end = 0;
  /// A step reads a state in the first buffer, and writes the next in the second. Then the two change places.
  std::vector<std::pair<int, int>> states;
  /// The buffers that only this launch uses, the states included, with the elements that each row has in them.
  std::map<int, Expr> on_chip;
  /// The extents of the rows. No row reads what another writes, and those buffers hold one row after the other.
  std::vector<Expr> rows;
  /// For each nest, its axis for each of those extents. They are among its outer axes.
  std::vector<std::vector<int>> row_axes;
};

struct Kernel {
  /// In the nests, `tensor` is a position in this list. A buffer in host memory may be unaligned.
  std::vector<Buffer> buffers;
  /// Without a fold they are independent, and may run in any order, or at once. No extent is zero at run time.
  std::vector<Nest> nests;
  std::optional<SerialFold> fold;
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

/// Also those of its fold, with the counter.
std::map<int, Interval> sizes_of(const Kernel& kernel);

/// The positions of the buffers that the nest's loads and stores use.
std::set<int> buffers_in(const Nest& nest);

/// The kernel in full, but for `node_names`: kernels with the same text are interchangeable.
std::string to_string(const Kernel& kernel);

}  // namespace fusile
