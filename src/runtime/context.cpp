#include "runtime/context.h"

#include <ranges>
#include <utility>

namespace fusile {
namespace {

// Sizes that creep upwards, as in decoding, must not allocate in every call: on a GPU that waits for the device.
constexpr std::size_t kGrowthDivisor = 4;

bool is_captured(const std::optional<Queue>& queue) { return queue && queue->is_captured; }

}  // namespace

std::byte* Workspace::at_least(std::size_t bytes, const Backend& backend) {
  if (!memory_ || bytes > capacity_) {
    const std::size_t capacity = std::max(bytes, capacity_ + (capacity_ / kGrowthDivisor));
    memory_.reset();
    capacity_ = 0;
    memory_ = backend.allocate(capacity);
    capacity_ = capacity;
  }
  most_asked_ = std::max(most_asked_, bytes);
  return static_cast<std::byte*>(memory_.get());
}

std::unique_ptr<Context> ContextPool::take(const std::optional<Queue>& queue) {
  std::unique_ptr<Context> captured;  // Freed, if it is of no use, after the lock.
  const std::scoped_lock lock(mutex_);
  if (captured_ && captured_->pending == queue) return std::move(captured_);
  if (is_captured(queue)) return nullptr;
  captured = std::move(captured_);

  auto latest_first = std::views::reverse(idle_);
  auto found = std::ranges::find_if(latest_first, [&](const auto& idle) { return idle->pending == queue; });
  if (found == latest_first.end()) {
    found =
        std::ranges::find_if(latest_first, [](const auto& idle) { return !idle->pending || idle->stream->is_idle(); });
  }
  if (found == latest_first.end()) return nullptr;
  std::unique_ptr<Context> context = std::move(*found);
  std::erase(idle_, nullptr);
  return context;
}

void ContextPool::give_back(std::unique_ptr<Context> context) {
  const std::scoped_lock lock(mutex_);
  most_working_bytes_ = std::max(most_working_bytes_,
                                 context->arena.most_asked() + context->staging.most_asked() + context->values.bytes());
  if (is_captured(context->pending)) {
    std::swap(captured_, context);
  } else {
    idle_.push_back(std::move(context));
  }
}

std::size_t ContextPool::most_working_bytes() const {
  const std::scoped_lock lock(mutex_);
  return most_working_bytes_;
}

}  // namespace fusile
