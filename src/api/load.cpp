// Opens a model of either kind: ONNX, or what `Model::save` wrote.
#include <cstring>

#include "api/extensions.h"
#include "api/model.h"
#include "api/saved/container.h"
#include "api/saved/saved_model.h"
#include "onnx/importer.h"
#include "support/memory.h"

namespace fusile {
namespace {

/// The model's own faults carry the path, if it has one.
Model open_model(const SharedBytes& file, const std::string& path, const onnx::ExternalData& external,
                 Options options) {
  std::shared_ptr<const saved::Origin> origin;
  std::shared_ptr<const Source> source;
  try {
    if (saved::is_container(file.bytes)) origin = saved::read_origin(file, options);
    const auto inside = [&](const std::string& location) { return origin->graph_file(location); };
    source = onnx::open_model(origin ? inside("") : file, origin ? inside : external, composites_of(options),
                              options.outputs);
  } catch (const Error& error) {
    if (path.empty()) throw;
    fail("{}: {}", path, error.what());
  }
  Model model = make_model(std::move(source), options, origin);
  if (origin) saved::restore_variants(*model.impl());
  return model;
}

SharedBytes refuse_external_data(const std::string& location) {
  fail("its external data \"{}\" cannot be found from bytes; load the model by its path", location);
}

}  // namespace

Model load(const std::string& path, const Options& options) {
  return open_model(map_file(path), path, onnx::files_beside(path), options);
}

Model load(std::span<const std::byte> bytes, const Options& options) {
  const std::shared_ptr<void> copy = allocate_host(bytes.size());
  if (!bytes.empty()) std::memcpy(copy.get(), bytes.data(), bytes.size());
  return open_model({{static_cast<const std::byte*>(copy.get()), bytes.size()}, copy}, "", refuse_external_data,
                    options);
}

}  // namespace fusile
