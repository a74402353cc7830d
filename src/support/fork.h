// Locks that leave a forked child in working order, though it has none of the threads that held them.
#pragma once

#include <atomic>
#include <mutex>

namespace fusile {

/// How many forks lie between this process and the first.
int fork_count();

/// While one lives, `fork` waits. Its thread must not run a user's code meanwhile, or wait for another thread, unless
/// that shares the delay.
class ForkDelay {
 public:
  ForkDelay() { begin(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay() { end(); }

  static void begin();
  static void end();
  /// By this thread.
  static bool is_held();
  /// For the whole life of a thread that the holder of a delay has started, and will join.
  static void share();
};

/// For short work, under the same rule. No fork happens while it is held.
class Mutex {
 public:
  void lock() {
    ForkDelay::begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkDelay::end();
  }

 private:
  std::mutex mutex_;
};

/// For work of any length that only spares other threads the same work. A child finds it free.
class TurnMutex {
 public:
  void lock();
  void unlock();

 private:
  /// One more than the `fork_count` of the process that holds it, or 0.
  std::atomic<int> holder_ = 0;
};

}  // namespace fusile
