#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/program.h"

namespace fusile {

/// As many contexts as calls have overlapped. It must not outlive the programs that have run in them.
class ContextPool {
 public:
  /// Calls `use` with a context that no other call has.
  template <typename Use>
  void with_context(const Use& use) {
    std::unique_ptr<Context> context = take();
    use(*context);  // After a failure the context may have work in flight, so it is dropped and not returned.
    const std::scoped_lock lock(mutex_);
    largest_arena_ = std::max(largest_arena_, context->arena_bytes);
    idle_.push_back(std::move(context));
  }

  [[nodiscard]] std::size_t largest_arena() const {
    const std::scoped_lock lock(mutex_);
    return largest_arena_;
  }

 private:
  std::unique_ptr<Context> take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique<Context>();
    std::unique_ptr<Context> context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }

  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
  std::size_t largest_arena_ = 0;
};

}  // namespace fusile
