// Emits the routines of a scheduled nest.
#pragma once

#include <string>

#include "backend/cpu/codegen/ir.h"
#include "backend/cpu/schedule.h"

namespace fusile::cpu {

/// Adds a function of the type Routine.
void emit_routine(Ir& ir, const std::string& name, const Nest& nest, const NestSchedule& schedule,
                  const RoutinePlan& routine);

std::string_view name_of(RoutineKind kind);

}  // namespace fusile::cpu
