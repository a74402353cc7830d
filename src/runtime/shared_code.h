// Code that no one kernel owns. Every saved model gets all of it that the process has asked for.
#pragma once

#include <map>

#include "runtime/disk_cache.h"

namespace fusile {

/// As `cached_on_disk`.
std::string shared_code(const Digest& key, const std::function<std::string()>& produce);

std::map<Digest, std::string> all_shared_code();

}  // namespace fusile
