#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace fusile {

/// What lies `below` the folder that an environment variable names, if that is set.
std::optional<std::filesystem::path> folder_from(const char* variable, const std::filesystem::path& below = {});

/// The path, and then the target of each symbolic link in turn. All are absolute, with their folders resolved. The last
/// need not exist.
std::vector<std::filesystem::path> link_chain(const std::string& path);

}  // namespace fusile
