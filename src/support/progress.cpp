#include "support/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <string_view>

#include "fusile/library.h"
#include "support/fork.h"

namespace fusile {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kInterval{100};
constexpr milliseconds kPatience{1000};
constexpr std::string_view kEraseLine = "\r\x1b[K";

/// It takes a few nanoseconds.
milliseconds coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::duration_cast<milliseconds>(std::chrono::seconds(now.tv_sec) +
                                                  std::chrono::nanoseconds(now.tv_nsec));
}

std::atomic<void (*)()>& interrupt_check() {
  static std::atomic<void (*)()> check = nullptr;
  return check;
}

struct Line {
  int depth = 0;
  milliseconds next_drawing{};
  bool is_drawn = false;
};

Line& own_line() {
  thread_local Line line;
  return line;
}

bool has_terminal() {
  const char* kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe)
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

bool show(std::string_view text) { return write(STDERR_FILENO, text.data(), text.size()) > 0; }

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check() = check; }

void allow_interrupt() {
  static thread_local milliseconds next{};
  const milliseconds now = coarse_now();
  if (now < next || ForkDelay::is_held()) return;
  next = now + kInterval;
  if (void (*const check)() = interrupt_check()) check();
}

Progress::Progress(std::string title, std::int64_t total) : title_(std::move(title)), total_(total) {
  if (own_line().depth++ == 0) own_line().next_drawing = coarse_now() + kPatience;
}

Progress::~Progress() {
  Line& line = own_line();
  if (--line.depth > 0 || !line.is_drawn) return;
  line.is_drawn = false;
  show(kEraseLine);
}

void Progress::advance(std::int64_t steps) {
  const std::int64_t done = done_ += steps;
  if (std::this_thread::get_id() != owner_) return;
  Line& line = own_line();
  if (total_ > 0 && coarse_now() >= line.next_drawing) {
    line.next_drawing = coarse_now() + kInterval;
    line.is_drawn = has_terminal() &&
                    show(fmt::format("{}fusile: {}, {}%", kEraseLine, title_, 100 * std::min(done, total_) / total_));
  }
  allow_interrupt();
}

}  // namespace fusile
