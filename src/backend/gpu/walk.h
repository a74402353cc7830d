// How threads go through a set of axes: flattened, and in steps of several neighbouring points, the lanes. Where the
// index simplifier proves that an access is contiguous and aligned across the lanes, it is one vector access.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/gpu/scope.h"
#include "backend/gpu/task.h"

namespace fusile {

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
  /// A variable with an element of `dtype` for each lane.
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
/// A `preferred` axis is taken unless another has several times as many.
int contiguous_axis(const Task& task, IndexSet axes, const Work& work, int preferred = -1);

/// The ids of `axes` in order, but with `innermost` last if it is among them.
std::vector<int> order_axes(IndexSet axes, int innermost);

/// Chooses the width that makes most accesses of `work` vector accesses. The variables' names do not matter yet.
Walk plan_walk(const Nest& nest, std::vector<int> axes, const Work& work, int max_width = kVectorBytes,
               int max_bytes = kVectorBytes);

/// The same, among the widths that the task's machine has.
Walk plan_walk(const Task& task, std::vector<int> axes, const Work& work, int max_width = kVectorBytes);

/// The work of writing every store of a nest.
Work all_stores(const Nest& nest);

/// The work of putting one term into a variable named "lanes".
inline Work reading(TermId term, DType dtype) { return {.outputs = {{term, {"lanes", dtype}}}}; }

/// Marks the terms that the work computes or is given, apart from the insides of loop terms.
std::vector<bool> terms_of(const Nest& nest, const Work& work);

/// An order of the summed axes that suits both operands.
std::vector<int> depth_order(const Task& task, const Term& product);

/// How the terms and the stores of some work behave across the lanes of a step.
struct LaneAnalysis {
  LaneAnalysis(const Nest& nest, const Walk& walk, const Work& work);

  /// The terms that the work needs, and that are the same in all lanes.
  std::vector<TermId> uniform;
  std::vector<TermId> vector_loads;
  /// For each of those, its elements in one step.
  std::map<TermId, int> elements;
  std::vector<int> vector_stores;
  /// Reductions whose serial loop takes all lanes at once, with the work of one trip. The variables have no names yet.
  std::map<TermId, Work> vector_loops;
  /// Whether each lane has any other serial loop of its own.
  bool has_loops = false;
  /// And whether each gathers from a position of its own.
  bool has_positions = false;

 private:
  bool add_vector_loop(const Nest& nest, const Walk& walk, const Work& work, TermId id);
};

}  // namespace fusile
