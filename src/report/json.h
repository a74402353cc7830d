#pragma once

#include "fusile/report.h"

namespace fusile {

/// An object with the keys "title" and "report", on one line.
std::string titled_json(const Report& report, std::string_view title);

}  // namespace fusile
