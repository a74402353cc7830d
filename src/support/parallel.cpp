#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "support/fork.h"
#include "support/processors.h"

namespace fusile {

void in_parallel(std::size_t count, const std::function<void(std::size_t)>& job) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> failures(count);
  const auto work = [&] {
    for (std::size_t item = next++; item < count; item = next++) {
      try {
        job(item);
      } catch (...) {
        failures[item] = std::current_exception();
        next = count;
      }
    }
  };
  // Or a helper's first lock would wait for a fork, which waits for the caller, which waits for the helper.
  const auto help = [&, delays_fork = ForkDelay::is_held()] {
    if (delays_fork) ForkDelay::share();
    work();
  };
  {
    std::vector<std::jthread> helpers;
    try {
      while (helpers.size() + 1 < std::min<std::size_t>(count, usable_processors())) helpers.emplace_back(help);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work.
    }
    work();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace fusile
