#include "support/control_groups.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "support/arithmetic.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;

/// The process's group, by controller. Version 2 has one group for all of them, under the empty name.
std::map<std::string, fs::path> own_groups(const std::string& root) {
  std::map<std::string, fs::path> groups;
  std::ifstream list(root + "/proc/self/cgroup");
  for (std::string number, controllers, group;
       std::getline(list, number, ':') && std::getline(list, controllers, ':') && std::getline(list, group);) {
    std::istringstream names(controllers + ",");
    for (std::string name; std::getline(names, name, ',');) groups[name] = group;
  }
  return groups;
}

/// The table of mounts writes blanks and backslashes in octal.
std::string unescaped(std::string path) {
  for (std::size_t at = path.find('\\'); at != std::string::npos && at + 3 < path.size();
       at = path.find('\\', at + 1)) {
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  }
  return path;
}

/// No limit reads as "max" in version 2, and as -1 or a huge number in version 1.
void tighten(GroupLimits& limits, const fs::path& group, const std::string& controller) {
  i64 quota = 0;
  i64 period = 0;
  i64 bytes = 0;
  if (controller.empty()) {
    std::ifstream(group / "cpu.max") >> quota >> period;
    std::ifstream(group / "memory.max") >> bytes;
  } else if (controller == "cpu") {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  } else {
    std::ifstream(group / "memory.limit_in_bytes") >> bytes;
  }
  if (quota > 0 && period > 0) limits.processors = std::min(limits.processors, ceil_divide(quota, period));
  if (bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
}

}  // namespace

GroupLimits read_group_limits(const std::string& root) {
  const std::map<std::string, fs::path> groups = own_groups(root);
  GroupLimits limits;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::size_t kind = line.find(" - cgroup");
    if (kind == std::string::npos) continue;
    std::string skipped;
    std::string top;
    std::string place;
    std::string version;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> place;
    std::istringstream(line.substr(kind)) >> skipped >> version >> skipped >> options;
    for (const std::string controller : {"", "cpu", "memory"}) {
      const bool is_here =
          version == "cgroup2" ? controller.empty() : (options + ",").find("," + controller + ",") != std::string::npos;
      if (!is_here || !groups.contains(controller)) continue;
      // A container's mount shows only its own part of the tree.
      fs::path group = root + unescaped(place);
      const fs::path below = groups.at(controller).lexically_relative(unescaped(top));
      tighten(limits, group, controller);
      for (auto name = below.begin(); name != below.end() && *name != "." && *name != ".."; ++name) {
        tighten(limits, group /= *name, controller);
      }
    }
  }
  return limits;
}

}  // namespace fusile
