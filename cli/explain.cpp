#include "commands.h"
#include "files.h"
#include "text.h"

namespace fusile::cli {

void explain_command(const Job& job, const ExplainOptions& options, const ReportFormat& format) {
  const Model model = load_model(job);
  if (format.html_path) require_free(*format.html_path, job, model);
  const auto [report, heading] = with_inputs(job, model, [&](const NamedArrays& inputs) {
    return std::pair(model.explain(inputs, options), inputs_text(job, inputs));
  });
  if (format.html_path) {
    write_file(*format.html_path, to_html(report, job.model_path));
    return;
  }
  const std::string text = format.json ? to_json(report) : heading + to_string(report);
  fmt::print("{}{}", text, text.ends_with('\n') ? "" : "\n");
}

}  // namespace fusile::cli
