// A saved model is its ONNX files and its options, which every release can compile, and the contents of the caches that
// spare this build the compiling. It is traced and planned again at load, and then finds its kernels and its weights.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compile/signature.h"
#include "runtime/weights.h"
#include "saved/container.h"
#include "support/mapped_file.h"

namespace fusile::saved {

/// The file that a model was loaded from.
struct Origin {
  SharedBytes file;
  std::map<std::string, SharedBytes> graph;

  /// The rest is empty if the file is not trusted, or another build wrote it.
  std::string target;
  /// Empty too if the model is loaded with other options.
  std::vector<InputShapes> variants;
  std::map<Digest, std::shared_ptr<const std::string>> cache_entries;
  std::shared_ptr<const SavedConstants> constants;

  [[nodiscard]] SharedBytes graph_file(const std::string& location) const;
};

/// Completes `options` with the saved ones.
std::shared_ptr<const Origin> read_origin(const SharedBytes& file, Trust trust, Options& options);

/// Makes the variants that were saved, if that takes no compiling.
void restore_variants(Model::Impl& model);

}  // namespace fusile::saved
