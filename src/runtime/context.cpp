#include "runtime/context.h"

#include <ranges>
#include <utility>

namespace fusile {
namespace {

// Sizes that creep upwards, as in decoding, must not allocate in every call: on a GPU that waits for the device.
constexpr std::size_t kGrowthDivisor = 4;

bool is_captured(const std::optional<Queue>& queue) { return queue && queue->is_captured; }

std::size_t working_bytes(const Context& context) {
  return context.arena.most_asked() + context.staging.most_asked() + context.values.bytes();
}

}  // namespace

std::byte* Workspace::Block::at_least(std::size_t bytes, const Backend& backend) {
  if (!memory || bytes > capacity) {
    const std::size_t grown = capacity + (capacity / kGrowthDivisor);
    const std::size_t wanted = std::max(bytes, std::min(grown, backend.largest_binding().value_or(grown)));
    *this = {};
    *this = {backend.allocate(wanted), wanted};
  }
  return static_cast<std::byte*>(memory.get());
}

std::byte* Workspace::at_least(std::size_t bytes, const Backend& backend) {
  std::byte* start = whole_.at_least(bytes, backend);
  most_asked_ = std::max(most_asked_, bytes);
  return start;
}

std::vector<std::byte*> Workspace::place(const ArenaLayout& layout, const Backend& backend) {
  std::vector<std::byte*> addresses(layout.offsets.size());
  if (!backend.largest_binding()) {
    std::byte* start = at_least(layout.bytes, backend);
    std::ranges::transform(layout.offsets, addresses.begin(), [&](std::size_t offset) { return start + offset; });
    return addresses;
  }
  slots_.resize(std::max(slots_.size(), addresses.size()));
  for (std::size_t slot = 0; slot < addresses.size(); ++slot) {
    const std::size_t end = slot + 1 < addresses.size() ? layout.offsets[slot + 1] : layout.bytes;
    addresses[slot] = slots_[slot].at_least(end - layout.offsets[slot], backend);
  }
  most_asked_ = std::max(most_asked_, layout.bytes);
  return addresses;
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
  most_working_bytes_ = std::max(most_working_bytes_, working_bytes(*context));
  const auto is_orphan = [](const auto& program) { return program.second.second.expired(); };
  if (is_captured(context->pending)) {
    std::swap(captured_, context);
  } else if (std::ranges::none_of(context->programs, is_orphan)) {
    idle_.push_back(std::move(context));
  }
}

void ContextPool::trim(std::size_t kept_bytes) {
  std::vector<std::unique_ptr<Context>> dropped;  // Freed after the lock.
  const std::scoped_lock lock(mutex_);
  for (std::unique_ptr<Context>& context : idle_) {
    if (working_bytes(*context) > kept_bytes) dropped.push_back(std::move(context));
  }
  std::erase(idle_, nullptr);
}

std::size_t ContextPool::most_working_bytes() const {
  const std::scoped_lock lock(mutex_);
  return most_working_bytes_;
}

}  // namespace fusile
