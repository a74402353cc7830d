#include "runtime/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <system_error>
#include <thread>

#include "runtime/disk_cache.h"
#include "support/processors.h"
#include "support/weak_cache.h"

namespace fusile {
namespace {

WeakCache<const Executable>& loaded_kernels() {
  static WeakCache<const Executable> kernels;
  return kernels;
}

/// Threads of its own, not the kernels' pool, which calls to compiled variants may be using meanwhile.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& job) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> failures(count);
  const auto work = [&] {
    for (std::size_t item = next++; item < count; item = next++) {
      try {
        job(item);
      } catch (...) {
        failures[item] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    try {
      while (helpers.size() + 1 < std::min<std::size_t>(count, usable_processors())) helpers.emplace_back(work);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work.
    }
    work();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace

Executables executables_for(std::span<const Kernel* const> kernels, const Backend& backend,
                            const std::function<void()>& meanwhile) {
  std::vector<Digest> keys;
  std::map<Digest, std::shared_ptr<const Executable>> distinct;
  std::vector<std::size_t> missing;
  for (const Kernel* kernel : kernels) {
    keys.push_back(code_key(backend.target().id, to_string(*kernel)));
    const auto [entry, is_new] = distinct.try_emplace(keys.back(), loaded_kernels().find(keys.back()));
    if (is_new && !entry->second) missing.push_back(keys.size() - 1);
  }

  std::atomic<int> compiled = 0;
  in_parallel(1 + missing.size(), [&](std::size_t job) {
    if (job == 0) {
      if (meanwhile) meanwhile();
      return;
    }
    const Kernel& kernel = *kernels[missing[job - 1]];
    const Digest& key = keys[missing[job - 1]];
    const std::string binary = cached_on_disk(key, [&] {
      ++compiled;
      return backend.compile(kernel);
    });
    distinct.at(key) = loaded_kernels().share(key, backend.load(kernel, binary));
  });

  Executables result{.compiled = compiled};
  for (const Digest& key : keys) result.each.push_back(distinct.at(key));
  return result;
}

}  // namespace fusile
