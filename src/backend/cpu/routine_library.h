// Generated routines that belong to no one kernel.
#pragma once

#include <functional>
#include <list>
#include <span>
#include <string>
#include <vector>

#include "backend/cpu/host.h"
#include "backend/cpu/ir.h"
#include "backend/cpu/jit.h"
#include "runtime/shared_code.h"
#include "support/fork.h"

namespace fusile::cpu {

/// The functions `names` of the module that `emit` fills, which is cached under `key`. They stay loaded for good, like
/// the linker that holds their code.
template <typename Function>
std::span<const Function> load_routines(const std::string& key, const std::vector<std::string>& names,
                                        const std::function<void(Ir&)>& emit) {
  struct Library {
    std::vector<Function> routines;
    LoadedObject code;
  };
  static auto* const kLibraries = new std::list<Library>;
  static Mutex mutex;

  const std::string object = shared_code(code_key(host_target(1).id, key), [&] {
    Ir ir;
    emit(ir);
    return compile_to_object(ir.module());
  });
  Library library{.code = load_object(object, names)};
  for (void* address : library.code.addresses) library.routines.push_back(reinterpret_cast<Function>(address));
  const std::scoped_lock lock(mutex);
  return kLibraries->emplace_back(std::move(library)).routines;
}

}  // namespace fusile::cpu
