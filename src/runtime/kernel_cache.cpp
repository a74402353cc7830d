#include "runtime/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/disk_cache.h"
#include "support/processors.h"

namespace fusile {
namespace {

/// Holds no executable alive: they go with the last model that uses them.
class LoadedKernels {
 public:
  std::shared_ptr<const Executable> find(const Digest& key) {
    const std::scoped_lock lock(mutex_);
    const auto entry = loaded_.find(key);
    return entry != loaded_.end() ? entry->second.lock() : nullptr;
  }

  void remember(const Digest& key, const std::shared_ptr<const Executable>& executable) {
    const std::scoped_lock lock(mutex_);
    loaded_[key] = executable;
    if (loaded_.size() < sweep_at_) return;
    std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * (loaded_.size() + 1);
  }

 private:
  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<const Executable>> loaded_;
  std::size_t sweep_at_ = 0;
};

LoadedKernels& loaded_kernels() {
  static LoadedKernels kernels;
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

Executables executables_for(std::span<const Kernel* const> kernels, const Backend& backend) {
  std::vector<Digest> keys;
  std::map<Digest, std::shared_ptr<const Executable>> distinct;
  std::vector<std::size_t> missing;
  for (const Kernel* kernel : kernels) {
    keys.push_back(code_key(backend.target().id, to_string(*kernel)));
    const auto [entry, is_new] = distinct.try_emplace(keys.back(), loaded_kernels().find(keys.back()));
    if (is_new && !entry->second) missing.push_back(keys.size() - 1);
  }

  std::atomic<int> compiled = 0;
  in_parallel(missing.size(), [&](std::size_t job) {
    const Kernel& kernel = *kernels[missing[job]];
    const Digest& key = keys[missing[job]];
    const std::string binary = cached_on_disk(key, [&] {
      ++compiled;
      return backend.compile(kernel);
    });
    distinct.at(key) = backend.load(kernel, binary);
    loaded_kernels().remember(key, distinct.at(key));
  });

  Executables result{.compiled = compiled};
  for (const Digest& key : keys) result.each.push_back(distinct.at(key));
  return result;
}

}  // namespace fusile
