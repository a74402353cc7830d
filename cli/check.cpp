#include "commands.h"
#include "text.h"

namespace fusile::cli {

void check_command(const Job& job) {
  const Model model = load_model(job);
  const CheckResult result = model.check(load_inputs(job, model));
  for (const auto& [name, error, tolerance] : result.outputs) {
    fmt::print("{:<7} {}: relative error {:.2g} (tolerance {:.2g})\n", error <= tolerance ? "ok" : "DIFFERS", name,
               error, tolerance);
  }
  if (result.first_difference) {
    const auto& [kernel, difference] = *result.first_difference;
    refuse("the outputs differ from the reference, first at kernel {}: \"{}\" has a relative error of {:.2g}", kernel,
           difference.name, difference.relative_error);
  }
  if (!result.passed) refuse("the outputs differ from the reference");
  fmt::print("Every output matches the reference.\n");
}

}  // namespace fusile::cli
