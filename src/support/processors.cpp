#include "support/processors.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "support/arithmetic.h"

namespace fusile {
namespace {

i64 processors_in_affinity() {
  cpu_set_t mask;
  return sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
}

/// No quota reads as "max" in version 2 of control groups and as -1 in version 1.
i64 processors_in_quota() {
  i64 quota = 0;
  i64 period = 0;
  if (std::ifstream limit("/sys/fs/cgroup/cpu.max"); limit) {
    limit >> quota >> period;
  } else {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_divide(quota, period) : std::numeric_limits<int>::max();
}

}  // namespace

int usable_processors() {
  static const auto count =
      static_cast<int>(std::max<i64>(std::min(processors_in_affinity(), processors_in_quota()), 1));
  return count;
}

}  // namespace fusile
