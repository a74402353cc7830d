#include "backend/cpu/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "support/fork.h"
#include "support/memory.h"
#include "support/processors.h"

namespace fusile::cpu {
namespace {

// Long enough to bridge the gap between two launches, and between two calls of a busy server. Waking takes about 50 µs.
constexpr auto kSpinTime = std::chrono::microseconds(300);

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins for a while, then gives up; says whether `is_ready` came true.
template <typename Ready>
bool spin_until(const Ready& is_ready) {
  constexpr int kSpinsPerClockReading = 64;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (true) {
    for (int spin = 0; spin < kSpinsPerClockReading; ++spin, relax()) {
      if (is_ready()) return true;
    }
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
}

class ThreadPool {
 public:
  ThreadPool() : workers_(usable_processors()) {}

  [[nodiscard]] bool is_of_this_process() const { return fork_count_ == fork_count(); }

  bool try_run(const Tasks& tasks, int threads) {
    const std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) return false;
    tasks_ = tasks;
    threads_ = start_threads(threads);
    for (int id = 0; id < threads_; ++id) {
      Worker& worker = workers_[id];
      worker.front = tasks.count * id / threads_;
      worker.back.store(tasks.count * (id + 1) / threads_, std::memory_order_relaxed);
      worker.left.store(worker.back - worker.front, std::memory_order_relaxed);
    }
    is_open_ = true;
    for (int id = 1; id < threads_; ++id) {
      ++workers_[id].calls;
      workers_[id].calls.notify_one();
    }
    work(0);
    // Every task is now taken. A thread that has not woken yet is not waited for: it will find the pool closed.
    is_open_ = false;
    while (!spin_until([&] { return inside_ == 0; })) std::this_thread::yield();
    return true;
  }

 private:
  struct alignas(2 * kAlignment) Worker {
    std::atomic<int> calls = 0;
    /// Its share: a task is claimed by counting down `left`, and then taken from the front by the owner alone.
    std::atomic<i64> left = 0;
    std::atomic<i64> back = 0;
    i64 front = 0;
  };

  int start_threads(int wanted) {
    wanted = std::min<int>(wanted, workers_.size());
    try {
      while (started_ < wanted) {
        std::thread thread([this, id = started_] { serve(id); });
        const pthread_t handle = thread.native_handle();
        thread.detach();
        ++started_;
        unbind(handle);
      }
    } catch (const std::exception&) {
      return started_;
    }
    return wanted;
  }

  void work(int id) {
    Worker& own = workers_[id];
    while (own.left.fetch_sub(1) > 0) tasks_.run(tasks_.context, id, own.front++);
    for (int step = 1; step < threads_; ++step) {
      Worker& other = workers_[(id + step) % threads_];
      while (other.left > 0 && other.left.fetch_sub(1) > 0) tasks_.run(tasks_.context, id, --other.back);
    }
  }

  [[noreturn]] void serve(int id) {
    std::atomic<int>& calls = workers_[id].calls;
    for (int answered = 0;;) {
      if (!spin_until([&] { return calls != answered; })) calls.wait(answered);
      answered = calls;
      ++inside_;
      if (is_open_ && id < threads_) work(id);
      --inside_;
    }
  }

  int fork_count_ = fork_count();
  std::mutex busy_;
  std::vector<Worker> workers_;
  int started_ = 1;
  /// Written only while the pool is closed, and read only by threads that found it open.
  Tasks tasks_;
  int threads_ = 1;
  std::atomic<bool> is_open_ = false;
  alignas(2 * kAlignment) std::atomic<int> inside_ = 0;
};

/// Never destroyed, since its threads never end. A forked child has none of them, and gets a new pool.
ThreadPool& pool() {
  static std::atomic<ThreadPool*> current = nullptr;
  for (ThreadPool* found = current;;) {
    if (found != nullptr && found->is_of_this_process()) return *found;
    auto made = std::make_unique<ThreadPool>();
    if (current.compare_exchange_strong(found, made.get())) return *made.release();
  }
}

}  // namespace

void run_in_parallel(const Tasks& tasks, int threads) {
  threads = static_cast<int>(std::min<i64>(threads, tasks.count));
  if (threads > 1 && pool().try_run(tasks, threads)) return;
  for (i64 task = 0; task < tasks.count; ++task) tasks.run(tasks.context, 0, task);
}

}  // namespace fusile::cpu
