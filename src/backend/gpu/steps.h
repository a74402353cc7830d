// Writes the steps of a walk: vector loads, the scalar work of each lane, and vector stores.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/gpu/walk.h"

namespace fusile {

/// Writes the code of one step. The variables of `work` are vectors of the walk's width.
void write_step(Scope scope, const Walk& walk, const Expr& step, const Work& work);

/// Declares the accumulators of a reduction for so many lanes, as a vector.
Work::Lanes start_lanes(Scope& scope, TermId reduction, int width);

/// Only the scalar work, at the scope's point, with this lane of the variables.
void write_lane(Scope& scope, const std::string& lane, const Work& work);

/// The loads that each step of `work` reads as one vector, and that need no loop term to find it.
std::vector<TermId> vector_loads(const Nest& nest, const Walk& walk, const Work& work);

/// The same, and also those of which several neighbouring lanes read one element, as quantized weights in a word do.
/// Each comes with its `Lanes::sharing`.
std::map<TermId, int> vector_loads_with_sharing(const Nest& nest, const Walk& walk, const Work& work);

/// The other loads of `work` that give all lanes of a step one value, and need nothing else to find it.
std::vector<TermId> uniform_loads(const Nest& nest, const Walk& walk, const Work& work);

/// Whether a load may be read ahead of `await_inputs`.
bool is_read_only(const Task& task, TermId load);

/// An expression for the lanes of a load, the first of which is at the scope's point. They have `Dialect::lane_type`.
std::string read_lanes(Scope& scope, TermId id, int width, Reading reading = Reading::InOrder);

}  // namespace fusile
