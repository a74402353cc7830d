#include "support/control_groups.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace fusile::test {
namespace {

namespace fs = std::filesystem;

/// Of a machine that has only these files.
GroupLimits limits_with(const std::map<std::string, std::string>& files) {
  const fs::path root = fs::path(testing::TempDir()) / ("fusile-groups-" + std::to_string(getpid()));
  for (const auto& [path, text] : files) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << "\n";
  }
  const GroupLimits limits = read_group_limits(root);
  fs::remove_all(root);
  return limits;
}

constexpr const char* kUnified = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

TEST(ControlGroups, TheTightestAncestorCounts) {
  const GroupLimits limits = limits_with({{"proc/self/cgroup", "0::/pods/pod:1/job"},
                                          {"proc/self/mountinfo", kUnified},
                                          {"sys/fs/cgroup/pods/cpu.max", "250000 100000"},
                                          {"sys/fs/cgroup/pods/memory.max", "9000"},
                                          {"sys/fs/cgroup/pods/pod:1/cpu.max", "800000 100000"},
                                          {"sys/fs/cgroup/pods/pod:1/memory.max", "5000"},
                                          {"sys/fs/cgroup/pods/pod:1/job/cpu.max", "max 100000"},
                                          {"sys/fs/cgroup/pods/pod:1/job/memory.max", "max"},
                                          {"sys/fs/cgroup/pods/other/memory.max", "1"}});
  EXPECT_EQ(limits.processors, 3);
  EXPECT_EQ(limits.memory_bytes, 5000);
}

TEST(ControlGroups, Version1HasATreeForEachController) {
  const GroupLimits limits =
      limits_with({{"proc/self/cgroup", "5:cpuset:/\n4:memory:/slurm/job\n2:cpu,cpuacct:/user/shell\n0::/"},
                   {"proc/self/mountinfo",
                    "37 36 0:33 / /groups/time rw - cgroup cgroup rw,cpu,cpuacct\n"
                    "38 36 0:34 / /groups/set rw - cgroup cgroup rw,cpuset\n"
                    "40 36 0:36 / /groups/memory rw - cgroup cgroup rw,memory\n"
                    "46 36 0:42 / /groups/unified rw - cgroup2 cgroup2 rw"},
                   {"groups/time/user/cpu.cfs_quota_us", "100000"},
                   {"groups/time/user/cpu.cfs_period_us", "50000"},
                   {"groups/time/user/shell/cpu.cfs_quota_us", "-1"},
                   {"groups/time/user/shell/cpu.cfs_period_us", "100000"},
                   {"groups/memory/memory.limit_in_bytes", "9223372036854771712"},
                   {"groups/memory/slurm/job/memory.limit_in_bytes", "7000"}});
  EXPECT_EQ(limits.processors, 2);
  EXPECT_EQ(limits.memory_bytes, 7000);
}

TEST(ControlGroups, AContainerSeesAPartOfTheTree) {
  const GroupLimits limits = limits_with(
      {{"proc/self/cgroup", R"(4:memory:/machine/a\x2db.scope/inner)"},
       {"proc/self/mountinfo", R"(40 36 0:36 /machine/a\134x2db.scope /my\040groups ro - cgroup cgroup rw,memory)"},
       {"my groups/memory.limit_in_bytes", "8000"},
       {"my groups/inner/memory.limit_in_bytes", "6000"}});
  EXPECT_EQ(limits.memory_bytes, 6000);
}

TEST(ControlGroups, TheRootOfANamespaceHasLimits) {
  const GroupLimits limits = limits_with(
      {{"proc/self/cgroup", "0::/"}, {"proc/self/mountinfo", kUnified}, {"sys/fs/cgroup/cpu.max", "50000 100000"}});
  EXPECT_EQ(limits.processors, 1);
  EXPECT_EQ(limits.memory_bytes, GroupLimits::kNone);
}

TEST(ControlGroups, NoFilesAreNoLimits) { EXPECT_EQ(limits_with({}).processors, GroupLimits::kNone); }

}  // namespace
}  // namespace fusile::test
