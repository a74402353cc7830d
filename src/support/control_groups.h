// The limits that Linux's control groups put on this process.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace fusile {

struct GroupLimits {
  static constexpr std::int64_t kNone = std::numeric_limits<std::int64_t>::max();

  /// The quota of processor time, rounded up.
  std::int64_t processors = kNone;
  std::int64_t memory_bytes = kNone;
};

/// The tightest of the process's own groups and their ancestors, in versions 1 and 2. Every path is read below `root`.
GroupLimits read_group_limits(const std::string& root = "");

}  // namespace fusile
