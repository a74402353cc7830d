// Asks the schedules about a nest that the planner has made.
#pragma once

#include "backend/gpu/costs/demand.h"
#include "backend/gpu/machine.h"
#include "nest/scheduler.h"

namespace fusile {

/// The launch shape and the ranked cycles of each part. It first lays the nest out as lowering will. Its weights are
/// read as they would be packed, but nothing packs them.
std::variant<std::vector<Demand>, Refusal> ask_schedules(const Nest& planned, TensorTable tensors,
                                                         const Setting& setting, const Machine& machine);

}  // namespace fusile
