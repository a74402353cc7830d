#include "backend/cpu/codegen/routine_library.h"

#include "backend/cpu/codegen/jit.h"
#include "backend/cpu/codegen/scratch_module.h"
#include "backend/cpu/host.h"
#include "runtime/shared_code.h"
#include "support/fork.h"
#include "support/parallel.h"

namespace fusile::cpu {
namespace {

void* keep_loaded(LoadedObject code) {
  // Never destroyed, like the linker that holds the code.
  static auto* const kLoaded = new std::vector<LoadedObject>;
  static Mutex mutex;
  const std::scoped_lock lock(mutex);
  return kLoaded->emplace_back(std::move(code)).addresses.front();
}

}  // namespace

std::vector<void*> routine_addresses(const std::string& key, std::span<const std::string> names,
                                     const EmitRoutine& emit) {
  const std::string target = host_target(1).id;
  std::vector<void*> addresses(names.size());
  in_parallel(names.size(), [&](std::size_t number) {
    const std::string object = shared_code(code_key(target, key + " " + names[number]), [&] {
      return with_module([&](Ir& ir) {
        emit(ir, number);
        return compile_to_object(ir.module());
      });
    });
    addresses[number] = keep_loaded(load_object(object, names.subspan(number, 1)));
  });
  return addresses;
}

}  // namespace fusile::cpu
