#include "execute/model_impl.h"
#include "fusile/extensions.h"
#include "runtime/disk_cache.h"
#include "saved/manifest.h"
#include "saved/saved_model.h"

namespace fusile::saved {
namespace {

/// Without them the model might still run, and compute something else.
void require_extensions(const Manifest& manifest, const Extensions& given) {
  for (const std::string& name : manifest.composites) {
    if (!given.composites.contains(name)) fail("the model was saved with the composite \"{}\"; give it again", name);
  }
  if (given.passes.size() < manifest.passes)
    fail("the model was saved with {} passes; give them again", manifest.passes);
}

}  // namespace

SharedBytes Origin::graph_file(const std::string& location) const {
  const auto found = graph.find(location);
  if (found == graph.end()) fail("the saved model lacks its file \"{}\"", location);
  return found->second;
}

std::shared_ptr<const Origin> read_origin(const SharedBytes& file, Trust trust, Options& options) {
  const Manifest manifest = decode(contents_of(file, trust));
  require_extensions(manifest, options.extensions ? *options.extensions : Extensions());
  Origin origin{.file = file, .target = manifest.target};
  if (adopt(manifest.options, options)) origin.variants = manifest.variants;

  SavedConstants constants;
  for (const auto& [location, piece] : manifest.graph) {
    constants.files.push_back({location, (origin.graph[location] = bytes_of(file, piece)).bytes});
  }
  for (const auto& [key, piece] : manifest.cache_entries) {
    const std::span<const std::byte> bytes = bytes_of(file, piece).bytes;
    origin.cache_entries[key] = lend_entry(key, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  for (const auto& [key, piece] : manifest.constants) {
    const std::span<const std::byte> bytes = bytes_of(file, piece).bytes;
    constants.arrays.emplace(key, Array::borrow(bytes.data(), DType::UInt8, {std::ssize(bytes)}, file.owner));
  }
  if (!constants.arrays.empty()) origin.constants = std::make_shared<const SavedConstants>(std::move(constants));
  return std::make_shared<const Origin>(std::move(origin));
}

void restore_variants(Model::Impl& model) {
  const auto& backend = model.toolchain().backend;
  if (!backend || backend->target().id != model.origin()->target) return;
  // Each must meet the sizes that it was first made for: tuning depends on them.
  for (const InputShapes& shapes : model.origin()->variants) static_cast<void>(model.bind(shapes));
}

}  // namespace fusile::saved
