#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "support/fork.h"
#include "support/headroom.h"
#include "support/processors.h"

namespace fusile {
namespace {

// The address space of a thread that compiles: its stack, its arena of malloc, and what the compiler takes.
constexpr std::size_t kBytesOfThread = std::size_t{128} << 20U;

}  // namespace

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
  // The handle of a thread that has ended would stand for the caller, so none ends while it is being unbound.
  std::mutex starting;
  // Or a helper's first lock would wait for a fork, which waits for the caller, which waits for the helper.
  const auto help = [&, delays_fork = ForkDelay::is_held()] {
    if (delays_fork) ForkDelay::share();
    work();
    const std::scoped_lock lock(starting);
  };
  {
    std::size_t threads = std::min<std::size_t>(count, usable_processors());
    while (threads > 1 && !can_map(threads * kBytesOfThread)) threads /= 2;
    std::vector<std::jthread> helpers;
    try {
      while (helpers.size() + 1 < threads) {
        const std::scoped_lock lock(starting);
        unbind(helpers.emplace_back(help).native_handle());
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work.
    }
    work();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace fusile
