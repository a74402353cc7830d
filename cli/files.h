#pragma once

#include <string>
#include <string_view>

namespace fusile::cli {

std::string read_file(const std::string& path);

/// Replaces a regular file in one step, so that a failure leaves the old one. A pipe, a device or one of the process's
/// own descriptors, such as /dev/stdout, is written in place.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace fusile::cli
