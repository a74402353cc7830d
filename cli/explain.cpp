#include "commands.h"
#include "text.h"

namespace fusile::cli {

void explain_command(const Job& job, bool as_json, bool with_source) {
  const Model model = load_model(job);
  const Report report = model.explain(load_inputs(job, model), with_source);
  const std::string text = as_json ? to_json(report) : to_string(report);
  fmt::print("{}{}", text, text.ends_with('\n') ? "" : "\n");
}

}  // namespace fusile::cli
