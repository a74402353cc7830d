#include "runtime/kernel_cache.h"

#include <atomic>
#include <map>

#include "runtime/disk_cache.h"
#include "support/parallel.h"
#include "support/progress.h"
#include "support/weak_cache.h"

namespace fusile {
namespace {

WeakCache<const Executable>& loaded_kernels() {
  static WeakCache<const Executable> kernels;
  return kernels;
}

std::shared_ptr<const Executable> load(const Kernel& kernel, const Digest& key, const Backend& backend,
                                       std::atomic<int>& compiled) {
  // The compilers have locks of their own.
  const ForkDelay delay;
  const std::string binary = cached_on_disk(key, [&] {
    ++compiled;
    return backend.compile(kernel);
  });
  return backend.load(kernel, binary);
}

}  // namespace

Digest code_key(const Kernel& kernel, const Backend& backend) {
  return code_key(backend.target().id, to_string(kernel));
}

Executables executables_for(std::span<const Kernel* const> kernels, const Backend& backend,
                            const std::function<void()>& meanwhile) {
  std::vector<Digest> keys;
  std::map<Digest, std::shared_ptr<const Executable>> distinct;
  std::vector<std::size_t> missing;
  for (const Kernel* kernel : kernels) {
    keys.push_back(code_key(*kernel, backend));
    const auto [entry, is_new] = distinct.try_emplace(keys.back(), loaded_kernels().find(keys.back()));
    if (is_new && !entry->second) missing.push_back(keys.size() - 1);
  }

  std::atomic<int> compiled = 0;
  Progress progress("compiling kernels", std::ssize(missing));
  in_parallel(1 + missing.size(), [&](std::size_t job) {
    if (job == 0) {
      if (meanwhile) meanwhile();
      return;
    }
    const Kernel& kernel = *kernels[missing[job - 1]];
    const Digest& key = keys[missing[job - 1]];
    distinct.at(key) = loaded_kernels().share(key, load(kernel, key, backend, compiled));
    progress.advance();
  });

  Executables result{.compiled = compiled};
  for (const Digest& key : keys) result.each.push_back(distinct.at(key));
  return result;
}

}  // namespace fusile
