// What Fusile tells of models and devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fusile/dtype.h"

namespace fusile {

/// One dimension as a model declares it.
struct Dim {
  std::optional<std::int64_t> size;  ///< Absent where the size may change from run to run.
  std::string name;                  ///< Such as "batch"; may be empty.
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::Float32;
  std::optional<std::vector<Dim>> shape;  ///< Absent where the model does not declare the rank.
  /// A list of such tensors. Its items pass as the arrays "name[0]", "name[1]" and so on, on the host.
  bool is_sequence = false;
  /// It may be left out.
  bool is_optional = false;
};

/// Counts since the model was loaded.
struct Stats {
  std::int64_t variants = 0;          ///< Programs made for different classes of input sizes.
  std::int64_t kernels_compiled = 0;  ///< A kernel found in a cache does not count.
  std::int64_t arena_bytes = 0;       ///< The largest working memory that one run took.
  std::int64_t weight_bytes = 0;      ///< The most constant data that one variant reads.
};

/// One of the files that a model was loaded from. Its bytes live as long as the model.
struct ModelFile {
  std::string location;  ///< As the graph names its external data; empty for the graph itself.
  std::span<const std::byte> bytes;
};

struct DeviceInfo {
  std::string name;         ///< As `Options::device` takes it.
  std::string description;  ///< The hardware, or why the device cannot be used.
  bool available = false;
};

}  // namespace fusile
