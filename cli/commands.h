// The commands, one file each. They fail by throwing fusile::Error.
#pragma once

#include <string>

#include "job.h"

namespace fusile::cli {

void run_command(const Job& job, const std::string& output_path);
void explain_command(const Job& job, bool as_json, bool with_source);
void check_command(const Job& job);
void bench_command(const Job& job, double seconds);
void devices_command();

}  // namespace fusile::cli
