// What a saved model says of itself. Its names and their meanings are part of the format.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fusile/model.h"
#include "saved/container.h"

namespace fusile::saved {

struct Manifest {
  /// The ONNX files, by location. The graph's own has the empty one.
  std::map<std::string, Piece> graph;
  /// Without the device and the extensions.
  Options options;
  /// What `load` must be given again.
  std::vector<std::string> composites;
  std::size_t passes = 0;

  /// Only the same build can use the rest, which is therefore no part of the format.
  std::string build;
  std::string target;
  /// The input shapes that each variant was traced for.
  std::vector<std::vector<std::vector<std::int64_t>>> variants;
  std::map<Digest, Piece> cache_entries;
  std::map<Digest, Piece> constants;
};

std::vector<std::byte> encode(const Manifest& manifest);
/// It leaves out what was compiled, unless the file is trusted and this build wrote it.
Manifest decode(const Contents& contents);

/// Gives `options` the saved value wherever it has the default. Returns whether it then asks for nothing else.
bool adopt(const Options& saved, Options& options);

}  // namespace fusile::saved
