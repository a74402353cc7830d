// Lays a nest onto the blocks of a GPU.
#pragma once

#include <variant>

#include "backend/gpu/machine.h"
#include "nest/refusal.h"

namespace fusile {

/// Schedules that together write all the stores of a nest, or why there are none.
using Schedules = std::variant<std::vector<Schedule>, Refusal>;

Schedules schedule_nest(const Task& task);

/// Whether the nest takes the schedule for chains. A GEMV has room for a norm before it, and a GEMM for reductions
/// within its tiles.
bool is_chain(const Nest& nest, const Target& target);

/// With their code, for a kernel that the planner has made. The long-running blocks come first, and the short ones
/// fill the gaps.
std::vector<Part> write_parts(const Kernel& kernel, const Target& target, const Machine& machine,
                              std::optional<int> cluster = std::nullopt);

}  // namespace fusile
