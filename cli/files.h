#pragma once

#include <string>
#include <string_view>

namespace fusile::cli {

std::string read_file(const std::string& path);

/// Replaces a regular file in one step, so that a failure leaves the old one. A pipe or a device is written in place.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace fusile::cli
