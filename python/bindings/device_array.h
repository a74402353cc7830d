#pragma once

#include <optional>

#include "fusile/model.h"

namespace fusile::python {

/// An output that lies on a GPU.
struct DeviceArray {
  /// A run that was queued on a stream, and may not have ended.
  struct Producer {
    Model model;
    void* stream;
  };

  Array array;
  std::optional<Producer> producer;
};

}  // namespace fusile::python
