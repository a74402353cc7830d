// Takes from a model's external files the bytes that its tensors name, and no others. Whatever else those files hold is
// never in the model, so it is neither saved nor pickled.
#pragma once

#include <map>
#include <span>
#include <string>

#include "frontend/onnx/proto.h"

namespace fusile::onnx {

/// Where a tensor says that its elements are.
struct ExternalReference {
  std::string tensor;
  std::string location;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  /// The digits of the offset in the graph's file, if it is given.
  std::span<const std::byte> offset_text;

  /// Throws unless a file of this size has those bytes.
  void require_inside(std::size_t file_bytes) const;
};

/// The model's files, as `ModelProto` keeps them. Long gaps between tensors are closed, and the graph then gets the new
/// offsets. The files that it returns would pass through it unchanged.
std::map<std::string, SharedBytes> gather_files(const SharedBytes& graph, std::span<const ExternalReference> references,
                                                const ExternalData& external);

}  // namespace fusile::onnx
