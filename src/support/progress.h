// What long work owes its caller: a way to stop it, and a sign of life.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

namespace fusile {

/// Now and then it calls the function given to `set_interrupt_check`, which may throw; but never under a `Mutex`.
void allow_interrupt();

/// A line on standard error, if that is a terminal, once a thread has been at such work for a second. The innermost
/// work that has a total is shown, and the line is erased when the outermost ends.
class Progress {
 public:
  /// With a total of 0 it only holds the steps inside it together.
  explicit Progress(std::string title = "", std::int64_t total = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Any thread may call it. On the one that made it, it also redraws the line, and allows an interrupt.
  void advance(std::int64_t steps = 1);

 private:
  std::string title_;
  std::int64_t total_;
  std::atomic<std::int64_t> done_ = 0;
  std::thread::id owner_ = std::this_thread::get_id();
};

}  // namespace fusile
