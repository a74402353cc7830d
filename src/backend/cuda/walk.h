// How threads go through a set of axes: flattened, and in steps of several neighbouring points, the lanes. Where the
// index simplifier proves that an access is contiguous and aligned across the lanes, it is one vector access.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/cuda/schedule.h"

namespace fusile::cuda {

struct Walk {
  /// The outermost first.
  std::vector<int> axes;
  /// A power of two that divides the number of points.
  int width = 1;
  Expr steps;

  bool operator==(const Walk&) const = default;
};

/// What a thread does in each lane of a step.
struct Work {
  /// A variable of the type Vector<dtype, width>.
  struct Lanes {
    std::string name;
    DType dtype;
    /// So many neighbouring lanes share an element, and the vector is that much shorter.
    int sharing = 1;
  };

  /// Terms whose values are already in such variables, and terms to put there. Both are cast as needed.
  std::map<TermId, Lanes> inputs;
  std::map<TermId, Lanes> outputs;
  std::vector<Scope::Accumulator> reductions;
  /// Positions in `Nest::stores`.
  std::vector<int> stores;

  [[nodiscard]] std::vector<TermId> roots(const Nest& nest) const;
};

/// The one of `axes` along which most of the elements accessed are contiguous, stores counting double; -1 if none is.
int contiguous_axis(const Task& task, IndexSet axes, const Work& work);

/// The ids of `axes` in order, but with `innermost` last if it is among them.
std::vector<int> order_axes(IndexSet axes, int innermost);

/// Chooses the width that makes most accesses of `work` vector accesses. The variables' names do not matter yet.
Walk plan_walk(const Nest& nest, std::vector<int> axes, const Work& work, int max_width = kVectorBytes,
               int max_bytes = kVectorBytes);

/// Writes the code of one step.
void write_step(Scope scope, const Walk& walk, const Expr& step, const Work& work);

/// The loads that each step of `work` reads as one vector, and that need no loop term to find it.
std::vector<TermId> vector_loads(const Nest& nest, const Walk& walk, const Work& work);

/// The same, and also those of which several neighbouring lanes read one element, as the codes in a word do. Each comes
/// with its `Lanes::sharing`.
std::map<TermId, int> vector_loads_with_sharing(const Nest& nest, const Walk& walk, const Work& work);

/// The other loads of `work` that give all lanes of a step one value, and need nothing else to find it.
std::vector<TermId> uniform_loads(const Nest& nest, const Walk& walk, const Work& work);

/// Whether a load may be read ahead of `await_inputs`.
bool is_settled(const Task& task, TermId load);

/// When a vector is read. `Streamed` is early too, and for data that no other thread reads.
enum class Reading : std::uint8_t { InOrder, Early, Streamed };

/// An expression for the lanes of a load, the first of which is at the scope's point.
std::string read_lanes(Scope& scope, TermId id, int width, Reading reading = Reading::InOrder);
/// Their element type.
DType lane_type(const Term& load);

}  // namespace fusile::cuda
