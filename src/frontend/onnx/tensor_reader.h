// Finds the elements of a TensorProto: in the model's file, in a file beside it, or in a list of numbers.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "frontend/onnx/external_data.h"
#include "frontend/onnx/proto.h"
#include "frontend/onnx/wire.h"

namespace fusile::onnx {

/// A StringStringEntryProto.
std::pair<std::string, std::span<const std::byte>> read_entry(Message message);

class TensorReader {
 public:
  /// The files are as `ModelProto` keeps them.
  explicit TensorReader(std::map<std::string, SharedBytes> files) : files_(std::move(files)) {}

  TensorProto read(Message message);
  /// A SparseTensorProto, with its zeros filled in.
  TensorProto read_sparse(Message message);

  [[nodiscard]] const std::map<std::string, SharedBytes>& files() const { return files_; }
  /// The external data that is not among the files. Those tensors have got no array.
  [[nodiscard]] const std::vector<ExternalReference>& missing() const { return missing_; }

 private:
  struct Fields;

  std::optional<Array> array_of(const Fields& fields, const std::string& name, DType dtype);
  std::optional<SharedBytes> external_bytes(const ExternalReference& reference);

  std::map<std::string, SharedBytes> files_;
  std::vector<ExternalReference> missing_;
  std::size_t filled_bytes_ = 0;
};

}  // namespace fusile::onnx
