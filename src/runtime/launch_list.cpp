#include "runtime/launch_list.h"

#include <algorithm>

namespace fusile {

int Launch::bind(int tensor, DType dtype, bool written) {
  const auto slot = static_cast<int>(std::ranges::find(tensors, tensor) - tensors.begin());
  if (slot == std::ssize(tensors)) {
    kernel.buffers.push_back({dtype, written});
    tensors.push_back(tensor);
    byte_offsets.push_back(0);
  }
  Buffer& bound = kernel.buffers[slot];
  if (bound.written != written) bound.written = bound.updated = true;
  return slot;
}

void Launch::note_read_only_buffers(std::span<const StoredTensor> all) {
  for (std::size_t slot = 0; slot < tensors.size(); ++slot) {
    const TensorRole role = all[tensors[slot]].role;
    kernel.buffers[slot].read_only =
        role == TensorRole::Input || role == TensorRole::Literal || role == TensorRole::Folded;
  }
}

}  // namespace fusile
