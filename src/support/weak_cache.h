#pragma once

#include <map>
#include <memory>

#include "support/fork.h"
#include "support/hash.h"

namespace fusile {

/// Finds what someone else still holds, and keeps nothing alive itself. Any number of threads may use it at once.
template <typename T>
class WeakCache {
 public:
  std::shared_ptr<T> find(const Digest& key) {
    const std::scoped_lock lock(mutex_);
    const auto entry = entries_.find(key);
    return entry != entries_.end() ? entry->second.lock() : nullptr;
  }

  /// Returns what is held under `key`, which is `value` unless another came first.
  std::shared_ptr<T> share(const Digest& key, const std::shared_ptr<T>& value) {
    const std::scoped_lock lock(mutex_);
    std::weak_ptr<T>& entry = entries_[key];
    if (std::shared_ptr<T> earlier = entry.lock()) return earlier;
    entry = value;
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& other) { return other.second.expired(); });
      sweep_at_ = 2 * (entries_.size() + 1);
    }
    return value;
  }

 private:
  Mutex mutex_;
  std::map<Digest, std::weak_ptr<T>> entries_;
  std::size_t sweep_at_ = 0;
};

}  // namespace fusile
