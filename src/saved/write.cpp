// Model::save.
#include <algorithm>

#include "execute/model_impl.h"
#include "frontend/onnx/importer.h"
#include "fusile/extensions.h"
#include "runtime/kernel_cache.h"
#include "runtime/shared_code.h"
#include "runtime/weights.h"
#include "saved/manifest.h"
#include "saved/saved_model.h"
#include "support/build_id.h"
#include "support/progress.h"

namespace fusile {
namespace {

bool has_all_ranges(const Signature& signature) {
  for (std::size_t input = 0; input < signature.inputs().size(); ++input) {
    const auto& dims = signature.inputs()[input].shape;
    if (!dims) return false;
    for (std::size_t axis = 0; axis < dims->size(); ++axis) {
      if (!signature.range_of(input, axis)) return false;
    }
  }
  return true;
}

class ModelWriter {
 public:
  ModelWriter(const Model::Impl& model, const std::string& path)
      : model_(model), files_(model.source().files()), container_(path) {}

  void write() {
    const Options& options = model_.toolchain().options;
    manifest_ = {.options = options, .build = build_id()};
    if (options.extensions) {
      for (const auto& [name, composite] : options.extensions->composites) manifest_.composites.push_back(name);
      manifest_.passes = options.extensions->passes.size();
    }
    const std::vector<std::shared_ptr<const Compiled>> programs = model_.programs();
    Progress progress("saving", std::ssize(files_) + std::ssize(programs));
    for (const ModelFile& file : files_) {
      // Two spellings of one location stay one file.
      const auto first =
          std::ranges::find(files_, file.bytes.data(), [](const ModelFile& f) { return f.bytes.data(); });
      const bool is_alias = &*first != &file && first->bytes.size() == file.bytes.size();
      manifest_.graph[file.location] = is_alias ? manifest_.graph.at(first->location) : container_.add(file.bytes);
      release_file_pages(file.bytes.data());
      progress.advance();
    }
    for (const auto& variant : model_.variants()) manifest_.variants.push_back(variant->example());
    for (const auto& compiled : programs) {
      manifest_.target = model_.backend().target().id;
      add_code(*compiled);
      add_constants(compiled->program);
      progress.advance();
    }
    for (const auto& [key, code] : all_shared_code()) add_entry(key, code);
    // The kernels of states and sections that have not run since the model was loaded.
    if (const saved::Origin* origin = model_.origin(); origin != nullptr && origin->target == manifest_.target) {
      for (const auto& [key, content] : origin->cache_entries) add_entry(key, *content);
    }
    model_.source().require_intact();
    container_.finish(encode(manifest_));
  }

 private:
  void add_entry(const Digest& key, const std::string& content) {
    if (!manifest_.cache_entries.contains(key))
      manifest_.cache_entries[key] = container_.add(std::as_bytes(std::span(content)));
  }

  void add_code(const Compiled& compiled) {
    const Backend& backend = model_.backend();
    for (const Kernel* kernel : compiled.program.kernels()) {
      const Digest key = code_key(*kernel, backend);
      if (manifest_.cache_entries.contains(key)) continue;
      const ForkDelay delay;
      add_entry(key, cached_on_disk(key, [&] { return backend.compile(*kernel); }));
    }
    for (const auto& [key, record] : compiled.tuning.records) add_entry(key, record);
  }

  /// Literals are in the graph's files already.
  void add_constants(const Program& program) {
    const Backend& backend = model_.backend();
    const std::vector<Digest> keys = portable_keys(program.list(), backend.target(), files_);
    for (std::size_t id = 0; id < keys.size(); ++id) {
      const StoredTensor& tensor = program.list().tensors[id];
      const Memory& memory = program.constants()[id];
      if (!memory || tensor.role != TensorRole::Folded || manifest_.constants.contains(keys[id])) continue;
      const auto bytes = static_cast<i64>(bytes_of(tensor, {}));
      const Array copy = to_host(Array::borrow(backend.device(), memory.get(), DType::UInt8, {bytes}));
      manifest_.constants[keys[id]] = container_.add({static_cast<const std::byte*>(copy.data()), copy.bytes()});
    }
  }

  const Model::Impl& model_;
  std::vector<ModelFile> files_;
  saved::ContainerWriter container_;
  saved::Manifest manifest_;
};

}  // namespace

void Model::save(const std::string& path) const {
  if (impl_->source().files().empty())
    fail("save: only a model that was loaded from a file or from bytes can be saved");
  if (impl_->origin() == nullptr && onnx::was_read_from(impl_->source(), path))
    fail("save: \"{}\" is one of the model's ONNX files, which would be lost; choose another path", path);
  const Progress progress;
  // A path that cannot be written is refused before anything is compiled.
  ModelWriter writer(*impl_, path);
  if (has_all_ranges(impl_->signature())) prepare();
  writer.write();
}

}  // namespace fusile
