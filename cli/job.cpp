#include "job.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <string_view>
#include <utility>

#include "files.h"
#include "npy.h"
#include "npz.h"

namespace fusile::cli {
namespace {

void add_shape(std::string_view argument, Options& options) {
  const auto refuse_argument = [&] {
    fail("--shape takes NAME=SIZES, such as x=1x128 or x=1x1..512, not \"{}\"", argument);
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
  if (!options.shapes.emplace(name, std::move(sizes)).second) fail("--shape names \"{}\" twice", name);
}

/// The end of the argument, or all of it: a path may contain "=" too.
std::string path_in(const std::string& argument) {
  return access(argument.c_str(), F_OK) == 0 ? argument : argument.substr(argument.find('=') + 1);
}

/// `numpy.savez` calls the arrays that it gets without names "arr_0", "arr_1" and so on. They are the inputs in order.
NamedArrays with_names(NamedArrays arrays, const std::vector<TensorInfo>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string unnamed = fmt::format("arr_{}", i);
    if (!arrays.contains(unnamed) || std::ranges::count(inputs, unnamed, &TensorInfo::name) != 0) continue;
    auto entry = arrays.extract(unnamed);
    entry.key() = inputs[i].name;
    if (!arrays.insert(std::move(entry)).inserted) fail("input \"{}\" is given twice", inputs[i].name);
  }
  return arrays;
}

NamedArrays read_input(const std::string& argument, const Model& model) {
  const std::string path = path_in(argument);
  const std::string bytes = read_file(path);
  try {
    if (path != argument) return {{argument.substr(0, argument.find('=')), decode_npy(bytes)}};
    if (!is_npy(bytes)) return with_names(decode_npz(bytes), model.inputs());
    if (model.inputs().size() != 1) fail("the model has {} inputs, so write -i NAME={}", model.inputs().size(), path);
    return {{model.inputs().front().name, decode_npy(bytes)}};
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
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
      fail("cannot write \"{}\": it is {}; choose another path", output_path, what);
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
    if (!more.empty()) fail("input \"{}\" is given twice", more.begin()->first);
  }
  return inputs;
}

std::string inputs_text(const Job& job, const NamedArrays& inputs) {
  constexpr std::size_t kMostNames = 3;
  std::map<std::string, std::vector<std::string>> by_type;
  for (const auto& [name, array] : inputs) {
    by_type[fmt::format("{}{}", name_of(array.dtype()), shape_text(array.shape()))].push_back(printable(name));
  }
  std::string text;
  for (const auto& [type, names] : by_type) {
    text += fmt::format(
        "{} {}: {}\n", job.inputs.empty() ? "Random input" : "Input", type,
        names.size() > kMostNames ? fmt::format("{} and {} more", names.front(), names.size() - 1) : join(names));
  }
  return text;
}

}  // namespace fusile::cli
