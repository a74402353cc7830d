#include "support/fork.h"

#include <pthread.h>

#include <thread>

namespace fusile {
namespace {

struct Gate {
  std::atomic<int> delaying_threads = 0;
  std::atomic<int> waiting_forks = 0;
  std::atomic<int> forks = 0;
};

Gate& gate() {
  static Gate instance;
  return instance;
}

int& own_delays() {
  thread_local int count = 0;
  return count;
}

void before_fork() {
  ++gate().waiting_forks;
  while (gate().delaying_threads != 0) std::this_thread::yield();
}

void in_parent() {
  --gate().waiting_forks;
  gate().waiting_forks.notify_all();
}

void in_child() {
  gate().waiting_forks = 0;
  gate().delaying_threads = 0;
  ++gate().forks;
}

[[maybe_unused]] const int kRegistration = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

int fork_count() { return gate().forks; }

void ForkDelay::begin() {
  if (own_delays()++ > 0) return;
  for (;;) {
    ++gate().delaying_threads;
    const int waiting = gate().waiting_forks;
    if (waiting == 0) return;
    --gate().delaying_threads;
    gate().waiting_forks.wait(waiting);
  }
}

void ForkDelay::end() {
  if (--own_delays() == 0) --gate().delaying_threads;
}

bool ForkDelay::is_held() { return own_delays() > 0; }

void ForkDelay::share() { ++own_delays(); }

void TurnMutex::lock() {
  const int own = fork_count() + 1;
  while (holder_.exchange(own) == own) holder_.wait(own);
}

void TurnMutex::unlock() {
  holder_ = 0;
  holder_.notify_one();
}

}  // namespace fusile
