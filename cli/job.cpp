#include "job.h"

#include <unistd.h>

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

NamedArrays read_input(const std::string& argument, const Model& model) {
  // A path may contain "=" too.
  const std::size_t equals = access(argument.c_str(), F_OK) == 0 ? std::string::npos : argument.find('=');
  const bool is_named = equals != std::string::npos;
  const std::string path = is_named ? argument.substr(equals + 1) : argument;
  const std::string bytes = read_file(path);
  try {
    if (is_named) return {{argument.substr(0, equals), decode_npy(bytes)}};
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
  if (job.precision == "bf16") options.precision = Precision::BFloat16;
  if (job.precision == "f16") options.precision = Precision::Float16;
  if (job.precision == "tf32") options.precision = Precision::TFloat32;
  if (!job.quantize.empty()) options.quantize = job.quantize == "int8" ? Quantize::Int8 : Quantize::Int4;
  for (const std::string& shape : job.shapes) add_shape(shape, options);
  return load(job.model_path, options);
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
