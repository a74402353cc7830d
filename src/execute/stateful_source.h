// A model whose fed-back tensors, such as a KV cache, lie in buffers that each run updates.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "flow/source.h"

namespace fusile {

/// An output that is the next run's input.
struct Feedback {
  std::string output;
  /// As the model declares it.
  TensorInfo input;
  /// The axis along which it grows, if it does.
  std::optional<std::size_t> axis;

  // The names of further ports.

  /// An input of the buffer's shape, which nothing reads.
  std::string spare = input.name + " (spare)";
  /// Of what grows: an input and an output, without elements, whose first size is the length.
  std::string length_before = input.name + " (length)";
  std::string length_after = output + " (length)";
  /// Of what does not: the outputs of its `undo_log`.
  std::string written_offsets = output + " (offsets)";
  std::string old_elements = output + " (overwritten)";
};

/// The input and the output of each of `kept` become buffers. What grows lies at their start, and has room for
/// `capacity`. A variant that only appends, or has an undo log, donates the input to the output. Any other donates the
/// spare, so that a run which fails has overwritten nothing. `inputs` are those of `source`, with any pinned sizes.
std::shared_ptr<const Source> with_buffers(std::shared_ptr<const Source> source, std::vector<TensorInfo> inputs,
                                           const std::vector<Feedback>& kept, i64 capacity);

}  // namespace fusile
