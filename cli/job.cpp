#include "job.h"

#include <unistd.h>

#include <filesystem>
#include <string_view>
#include <utility>

#include "files.h"
#include "npy.h"
#include "text.h"

namespace fusile::cli {
namespace {

void add_shape(std::string_view argument, Options& options) {
  const auto refuse_argument = [&] {
    refuse("--shape takes NAME=SIZES, such as x=1x128 or x=1x1..512, not \"{}\"", argument);
  };
  const std::size_t equals = argument.rfind('=');
  if (equals == std::string_view::npos) refuse_argument();

  std::vector<SizeRange> sizes;
  for (std::string_view rest = argument.substr(equals + 1); !rest.empty();) {
    if (!sizes.empty() && !take(rest, "x")) refuse_argument();
    const std::optional<std::int64_t> size = take_count(rest);
    const std::optional<std::int64_t> greatest = take(rest, "..") ? take_count(rest) : size;
    if (!size || !greatest) refuse_argument();
    sizes.emplace_back(size.value(), greatest.value());
  }
  const std::string_view name = argument.substr(0, equals);
  if (!options.shapes.emplace(name, std::move(sizes)).second) refuse("--shape names \"{}\" twice", name);
}

/// The end of the argument, or all of it: a path may contain "=" too.
std::string path_in(const std::string& argument) {
  return access(argument.c_str(), F_OK) == 0 ? argument : argument.substr(argument.find('=') + 1);
}

NamedArrays read_input(const std::string& argument, const Model& model) {
  const std::string path = path_in(argument);
  const std::string bytes = read_file(path);
  try {
    if (path != argument) return {{argument.substr(0, argument.find('=')), decode_npy(bytes)}};
    if (!is_npy(bytes)) return decode_npz(bytes);
    if (model.inputs().size() != 1) refuse("the model has {} inputs, so write -i NAME={}", model.inputs().size(), path);
    return {{model.inputs().front().name, decode_npy(bytes)}};
  } catch (const Error& error) {
    refuse("{}: {}", path, error.what());
  }
}

}  // namespace

Model load_model(const Job& job) {
  Options options{
      .device = job.device, .threads = job.threads, .fuse = job.fuse, .tune = job.tune, .libraries = job.libraries};
  options.memory_limit = job.memory_limit;
  options.trusted = job.trusted;
  options.map_files = job.map_files;
  if (job.precision == "bf16") options.precision = Precision::BFloat16;
  if (job.precision == "f16") options.precision = Precision::Float16;
  if (job.precision == "tf32") options.precision = Precision::TFloat32;
  if (!job.quantize.empty()) options.quantize = job.quantize == "int8" ? Quantize::Int8 : Quantize::Int4;
  for (const std::string& shape : job.shapes) add_shape(shape, options);
  return load(job.model_path, options);
}

void require_free(const std::string& output_path, const Job& job, const Model& model) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_regular_file(output_path, error)) return;
  const auto require_other = [&](const fs::path& path, std::string_view what) {
    if (fs::equivalent(output_path, path, error))
      refuse("cannot write \"{}\": it is {}; choose another path", output_path, what);
  };
  require_other(job.model_path, "the model");
  for (const ModelFile& file : model.files()) {
    const fs::path location = fs::path(file.location).lexically_normal();
    require_other(fs::path(job.model_path).parent_path() / location, "the model's external data");
  }
  for (const std::string& argument : job.inputs) require_other(path_in(argument), "an input");
}

NamedArrays load_inputs(const Job& job, const Model& model) {
  if (job.inputs.empty()) return model.random_inputs(job.seed);
  NamedArrays inputs;
  for (const std::string& argument : job.inputs) {
    NamedArrays more = read_input(argument, model);
    inputs.merge(more);
    if (!more.empty()) refuse("input \"{}\" is given twice", more.begin()->first);
  }
  return inputs;
}

}  // namespace fusile::cli
