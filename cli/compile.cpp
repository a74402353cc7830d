#include <algorithm>
#include <filesystem>

#include "commands.h"
#include "text.h"

namespace fusile::cli {

void compile_command(const Job& job, const std::string& output_path) {
  const Model model = load_model(job);
  require_free(output_path, job, model);
  // `save` prepares the ranges, if there is one for every size. Else the inputs say what to compile for.
  const auto is_open = [&](const TensorInfo& input) {
    const auto names_it = [&](const std::string& shape) { return shape.starts_with(input.name + "="); };
    const auto has_size = [](const Dim& dim) { return dim.size.has_value(); };
    return std::ranges::none_of(job.shapes, names_it) && (!input.shape || !std::ranges::all_of(*input.shape, has_size));
  };
  if (!job.inputs.empty() || std::ranges::any_of(model.inputs(), is_open))
    with_inputs(job, model, [&](const NamedArrays& inputs) { return model.explain(inputs); });
  model.save(output_path);
  const std::int64_t variants = model.stats().variants;
  fmt::print("{}: {} variant{}, {:.1f} MB\n", output_path, variants, variants == 1 ? "" : "s",
             static_cast<double>(std::filesystem::file_size(output_path)) / 1e6);
}

}  // namespace fusile::cli
