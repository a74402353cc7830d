#include "commands.h"
#include "text.h"

namespace fusile::cli {

void check_command(const Job& job) {
  const Model model = load_model(job);
  const CheckResult result = with_inputs(job, model, [&](const NamedArrays& inputs) {
    CheckResult found = model.check(inputs);
    fmt::print("{}", inputs_text(job, inputs));
    return found;
  });
  for (const auto& [name, error, tolerance] : result.outputs) {
    fmt::print("{:<7} {}: relative error {:.2g} (tolerance {:.2g})\n", error <= tolerance ? "ok" : "DIFFERS", name,
               error, tolerance);
  }
  if (result.first_difference) {
    const auto& [kernel, difference] = *result.first_difference;
    fail("the outputs differ from the reference, first at kernel {}: \"{}\" has a relative error of {:.2g}", kernel,
         difference.name, difference.relative_error);
  }
  if (!result.passed) fail("the outputs differ from the reference");
  fmt::print("Every output matches the reference.\n");
}

}  // namespace fusile::cli
