// The commands, one file each. They fail by throwing fusile::Error.
#pragma once

#include <optional>
#include <string>

#include "job.h"

namespace fusile::cli {

/// A table, unless one of these is set.
struct ReportFormat {
  bool json = false;
  std::optional<std::string> html_path;
};

void run_command(const Job& job, const std::string& output_path);
void explain_command(const Job& job, const ExplainOptions& options, const ReportFormat& format);
void check_command(const Job& job);
void bench_command(const Job& job, double seconds);
void compile_command(const Job& job, const std::string& output_path);
void devices_command();

}  // namespace fusile::cli
