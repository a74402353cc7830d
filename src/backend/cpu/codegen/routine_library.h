// Generated routines that belong to no one kernel.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "backend/cpu/codegen/ir.h"

namespace fusile::cpu {

/// Fills a module with the routine of that number.
using EmitRoutine = std::function<void(Ir&, std::size_t number)>;

/// The routines `names`, which are cached under `key` and stay loaded for good. Each is compiled by itself, side by
/// side with the others, since every kernel that calls one waits for them all.
std::vector<void*> routine_addresses(const std::string& key, std::span<const std::string> names,
                                     const EmitRoutine& emit);

template <typename Function>
std::vector<Function> load_routines(const std::string& key, std::span<const std::string> names,
                                    const EmitRoutine& emit) {
  std::vector<Function> routines;
  for (void* address : routine_addresses(key, names, emit)) routines.push_back(reinterpret_cast<Function>(address));
  return routines;
}

}  // namespace fusile::cpu
