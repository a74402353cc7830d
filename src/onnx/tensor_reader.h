// Finds the elements of a TensorProto: in the model's file, in a file beside it, or in a list of numbers.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "onnx/proto.h"
#include "onnx/wire.h"

namespace fusile::onnx {

/// A StringStringEntryProto.
void read_entry(Message message, std::map<std::string, std::string>& entries);

class TensorReader {
 public:
  TensorReader(SharedBytes model_file, ExternalData external)
      : model_file_(std::move(model_file)), external_(std::move(external)) {}

  TensorProto read(Message message);
  /// A SparseTensorProto, with its zeros filled in.
  TensorProto read_sparse(Message message);

  /// The files that have been mapped so far, as `ModelProto` keeps them.
  [[nodiscard]] std::map<std::string, SharedBytes> files() const;

 private:
  struct Fields;

  Array array_of(const Fields& fields, DType dtype);
  SharedBytes external_bytes(const std::map<std::string, std::string>& entries, std::size_t expected);
  const SharedBytes& external_file(const std::string& location);

  SharedBytes model_file_;
  ExternalData external_;
  std::map<std::string, SharedBytes> external_files_;
  std::size_t filled_bytes_ = 0;
};

}  // namespace fusile::onnx
