#include "support/processors.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/arithmetic.h"
#include "support/control_groups.h"
#include "support/fork.h"

namespace fusile {
namespace {

/// The paths of libgomp, libomp and libiomp5. Wheels bring copies under names of their own, with hidden symbols.
std::vector<std::string> openmp_libraries() {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
    const std::string_view path = library->dlpi_name;
    if (path.find("omp", path.rfind('/') + 1) != std::string_view::npos) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(path);
    }
    return 0;
  };
  const ForkDelay delay;  // The loader's list has a lock.
  dl_iterate_phdr(note, &paths);
  return paths;
}

/// They lie within the mask that the process had before OpenMP bound a thread. Without binding there are none.
std::vector<cpu_set_t> openmp_places() {
  std::vector<cpu_set_t> places;
  for (const std::string& path : openmp_libraries()) {
    const std::unique_ptr<void, int (*)(void*)> library(dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
    if (!library) continue;
    const auto count = reinterpret_cast<int (*)()>(dlsym(library.get(), "omp_get_num_places"));
    const auto size_of = reinterpret_cast<int (*)(int)>(dlsym(library.get(), "omp_get_place_num_procs"));
    const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(library.get(), "omp_get_place_proc_ids"));
    if (count == nullptr || size_of == nullptr || list == nullptr) continue;
    for (int place = 0; place < count(); ++place) {
      std::vector<int> processors(size_of(place));
      list(place, processors.data());
      cpu_set_t& mask = places.emplace_back();
      for (const int processor : processors) CPU_SET(processor, &mask);
    }
  }
  return places;
}

/// Of the calling thread, but for OpenMP's binding. Absent on a machine with more processors than a mask holds.
std::optional<cpu_set_t> unbound_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return std::nullopt;
  if (CPU_COUNT(&mask) >= sysconf(_SC_NPROCESSORS_ONLN)) return mask;
  const std::vector<cpu_set_t> places = openmp_places();
  if (std::ranges::any_of(places, [&](const cpu_set_t& place) { return CPU_EQUAL(&place, &mask); })) {
    for (const cpu_set_t& place : places) CPU_OR(&mask, &mask, &place);
  }
  return mask;
}

int count_processors() {
  const std::optional<cpu_set_t> mask = unbound_mask();
  const i64 allowed = mask ? CPU_COUNT(&*mask) : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int>(std::max<i64>(std::min(allowed, read_group_limits().processors), 1));
}

}  // namespace

int usable_processors() {
  static const int kCount = count_processors();
  return kCount;
}

void unbind(pthread_t thread) {
  if (const std::optional<cpu_set_t> mask = unbound_mask()) pthread_setaffinity_np(thread, sizeof *mask, &*mask);
}

}  // namespace fusile
