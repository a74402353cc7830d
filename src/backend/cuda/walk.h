// Writes the steps of a walk in CUDA.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/cuda/schedule.h"
#include "backend/gpu/walk.h"

namespace fusile::cuda {

/// Writes the code of one step.
void write_step(Scope scope, const Walk& walk, const Expr& step, const Work& work);

/// The loads that each step of `work` reads as one vector, and that need no loop term to find it.
std::vector<TermId> vector_loads(const Nest& nest, const Walk& walk, const Work& work);

/// The same, and also those of which several neighbouring lanes read one element, as quantized weights in a word do.
/// Each comes with its `Lanes::sharing`.
std::map<TermId, int> vector_loads_with_sharing(const Nest& nest, const Walk& walk, const Work& work);

/// The other loads of `work` that give all lanes of a step one value, and need nothing else to find it.
std::vector<TermId> uniform_loads(const Nest& nest, const Walk& walk, const Work& work);

/// Whether a load may be read ahead of `await_inputs`.
bool is_read_only(const Task& task, TermId load);

/// When a vector is read. `Streamed` is early too, and for data that no other thread reads.
enum class Reading : std::uint8_t { InOrder, Early, Streamed };

/// An expression for the lanes of a load, the first of which is at the scope's point.
std::string read_lanes(Scope& scope, TermId id, int width, Reading reading = Reading::InOrder);
/// Their element type.
DType lane_type(const Term& load);

}  // namespace fusile::cuda
