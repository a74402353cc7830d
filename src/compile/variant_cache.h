// The variants of a model, or of one of its sections. Any number of threads may use it at once.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "compile/pipeline.h"
#include "support/fork.h"
#include "support/headroom.h"

namespace fusile {

/// Beyond so many, the one that was used least recently goes. Its kernels are still on disk.
inline constexpr std::size_t kMostVariants = 64;

/// A variant, and the values that its size symbols have for one call.
template <typename Variant>
struct Bound {
  Bound(std::shared_ptr<const Variant> owner, std::vector<i64> sizes)
      : owner(std::move(owner)), variant(*this->owner), sizes(std::move(sizes)) {}

  std::shared_ptr<const Variant> owner;
  const Variant& variant;
  std::vector<i64> sizes;
};

/// A `Variant` has `bind`, `compiled`, and `is_counted` for whether it counts in `Stats`.
template <typename Variant>
class VariantCache {
 public:
  /// If none serves `call`, `make` traces one, and `compile` gets it and its sizes. Meanwhile, other calls go on.
  template <typename Call, typename Make, typename Compile>
  Bound<Variant> bind(const Call& call, const Options& options, const Make& make, const Compile& compile) {
    if (auto bound = find(call, options)) return *std::move(bound);
    const std::scoped_lock turn(compiling_);
    if (auto bound = find(call, options)) return *std::move(bound);  // Another call may have compiled it meanwhile.
    std::shared_ptr<Variant> variant;
    const auto bound_sizes = [&] {
      auto sizes = variant->bind(call);
      if (!sizes) FUSILE_UNREACHABLE();
      return *std::move(sizes);
    };
    run_compiler([&] {
      variant = make();
      compile(*variant, bound_sizes());
    });
    Bound<Variant> bound(variant, bound_sizes());
    const std::shared_ptr<const Variant> dropped = add(variant);
    if (dropped && dropped->compiled) dropped->compiled->program.await_late_faults();
    return bound;
  }

  [[nodiscard]] std::vector<std::shared_ptr<const Variant>> all() const {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<const Variant>> variants(entries_.size());
    std::ranges::transform(entries_, variants.begin(), &Entry::variant);
    return variants;
  }

  /// Of all that it has ever held.
  [[nodiscard]] Stats stats() const {
    const std::scoped_lock lock(mutex_);
    Stats total = stats_;
    for (const Entry& entry : entries_) {
      if (entry.variant->compiled) total += entry.variant->compiled->stats();
    }
    return total;
  }

 private:
  struct Entry {
    std::shared_ptr<const Variant> variant;
    std::uint64_t last_use = 0;
  };

  /// The oldest that serves it wins, so that equal calls get equal bits.
  template <typename Call>
  std::optional<Bound<Variant>> find(const Call& call, const Options& options) {
    const std::scoped_lock lock(mutex_);
    for (Entry& entry : entries_) {
      auto sizes = entry.variant->bind(call);
      if (!sizes || (entry.variant->compiled && !entry.variant->compiled->fits(*sizes, options))) continue;
      entry.last_use = ++uses_;
      return Bound<Variant>(entry.variant, *std::move(sizes));
    }
    return std::nullopt;
  }

  /// Returns the one that had to go, to be freed outside the lock.
  std::shared_ptr<const Variant> add(const std::shared_ptr<const Variant>& variant) {
    const std::scoped_lock lock(mutex_);
    stats_.variants += variant->is_counted() ? 1 : 0;
    entries_.push_back({variant, ++uses_});
    if (entries_.size() <= kMostVariants) return nullptr;
    const auto stale = std::ranges::min_element(entries_, {}, &Entry::last_use);
    std::shared_ptr<const Variant> dropped = std::move(stale->variant);
    if (dropped->compiled) stats_ += dropped->compiled->stats();
    entries_.erase(stale);
    return dropped;
  }

  TurnMutex compiling_;
  mutable Mutex mutex_;
  std::vector<Entry> entries_;
  std::uint64_t uses_ = 0;
  /// Without those of the living programs, which may yet compile more.
  Stats stats_;
};

}  // namespace fusile
