// Opens a model of either kind: ONNX, or what `Model::save` wrote.
#include <strings.h>

#include <algorithm>

#include "api/other_formats.h"
#include "execute/make_model.h"
#include "frontend/builder/extensions.h"
#include "frontend/onnx/importer.h"
#include "frontend/onnx/model_folder.h"
#include "frontend/onnx/wire.h"
#include "saved/container.h"
#include "saved/saved_model.h"
#include "support/paths.h"
#include "support/private_copy.h"

namespace fusile {
namespace {

/// People take a file named .onnx for data, whatever they said about saved ones.
saved::Trust trust_in(const std::string& path, const Options& options) {
  const auto is_onnx = [](const std::filesystem::path& name) {
    return strcasecmp(name.extension().c_str(), ".onnx") == 0;
  };
  if (!path.empty() && std::ranges::any_of(link_chain(path), is_onnx)) return saved::Trust::Never;
  return options.trusted ? saved::Trust::Always : saved::Trust::IfSigned;
}

/// The model's own faults carry the path, if it has one.
Model open_model(const InputFile& input, const std::string& path, const onnx::ExternalData& external, Options options) {
  std::shared_ptr<const saved::Origin> origin;
  std::shared_ptr<const Source> source;
  try {
    refuse_other_formats(input);
    const SharedBytes file = input.keep_all();
    if (saved::is_container(file.bytes)) origin = saved::read_origin(file, trust_in(path, options), options);
    const auto inside = [&](const std::string& location) { return InputFile(origin->graph_file(location)); };
    source = onnx::open_model(origin ? origin->graph_file("") : file, origin ? inside : external,
                              composites_of(options), options.outputs);
  } catch (const Error& error) {
    if (path.empty()) throw;
    const bool is_malformed = dynamic_cast<const onnx::Malformed*>(&error) != nullptr;
    fail("{}: {}{}", path, error.what(), is_malformed ? advice_by_name(path) : "");
  }
  Toolchain toolchain = toolchain_for(options);
  if (origin) toolchain.saved = origin->constants;
  Model model = make_model(std::move(source), std::move(toolchain), origin);
  if (origin) saved::restore_variants(*model.impl());
  return model;
}

InputFile refuse_external_data(const std::string& location) {
  fail("its external data \"{}\" cannot be found from bytes; load the model by its path", location);
}

}  // namespace

Model load(const std::string& path, const Options& options) {
  refuse_folder(path);
  const FileAccess access = options.map_files ? FileAccess::Map : FileAccess::Copy;
  return open_model(InputFile(path, access), path, onnx::files_beside(path, access), options);
}

Model load(std::span<const std::byte> bytes, const Options& options) {
  const auto fill = [&](std::size_t offset, std::span<std::byte> part) {
    std::ranges::copy(bytes.subspan(offset, part.size()), part.begin());
  };
  return open_model(InputFile(copy_in_memory(bytes.size(), fill)), "", refuse_external_data, options);
}

}  // namespace fusile
