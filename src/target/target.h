// Facts about a device, as the planner needs them: how fast it is, and which kernels fit it.
#pragma once

#include <cstdint>
#include <string>

#include "support/arithmetic.h"
#include "support/dtype.h"

namespace fusile {

/// How the constant right operands of products are stored, at load.
enum class Packing : std::uint8_t {
  Panels,   ///< As panels of `Target::panel_width` columns, in the type that is summed.
  Columns,  ///< Each column on its own, in the type that is multiplied.
};

struct Target {
  /// Everything besides the kernel that generated code depends on. Part of every cache key.
  std::string id;

  /// Whether many threads hide the latency of memory, and products are tiled in memory that a block of them shares.
  bool is_gpu = false;
  /// Cores or multiprocessors.
  int workers = 1;
  /// The float32 elements that one instruction works on: a vector, or a warp.
  int lanes = 1;
  /// On-chip memory that one worker can keep tiles in.
  i64 local_bytes = 0;
  /// A tensor up to this size is likely still in the shared cache when the next kernel reads it.
  i64 cached_tensor_bytes = 0;

  double launch_us = 0;
  double memory_bytes_per_us = 0;
  double cache_bytes_per_us = 0;
  /// Instructions of `lanes` elements, on one worker.
  double instructions_per_us = 0;
  /// In matrix products, on one worker.
  double flops_per_us = 0;
  /// The same where both operands are float16 or bfloat16, if the device has matrix units for them; else 0.
  double half_flops_per_us = 0;
  /// And where float32 operands may be rounded to TF32, if it has them for that.
  double tf32_flops_per_us = 0;
  /// And for 8-bit integers.
  double byte_flops_per_us = 0;
  /// Whether those must be unsigned on the left, and signed on the right.
  bool mixes_byte_signs = false;

  /// The rows and columns of a product that one worker computes at a time, for float32.
  int tile_rows = 1;
  int tile_columns = 1;
  Packing packing = Packing::Panels;
  /// For float32.
  bool has_winograd = false;
  /// Up to so many rows, a product is a GEMV: it streams its right operand, a few columns to a worker.
  int matvec_rows = 0;
  /// Of a GPU: the elements that one worker reduces in the time of a further launch.
  i64 longest_row = 0;
  /// The keys that one worker sorts on chip; a longer row is merged from such runs. With 0, it sorts any number.
  i64 longest_sort = 0;
  /// The columns of a tile of sparse rows. With 0 there are no such tiles: a row is a loop wherever it is used.
  int segment_columns = 0;

  /// Whether the depth of a product may lie between two loaded bounds.
  bool has_ragged_depth = true;

  /// Programmatic dependent launch: a kernel may start, and fetch read-only buffers, before its predecessors end.
  bool has_dependent_launch = false;
  /// The size of a thread block cluster: workers that reach each other's on-chip memory, and so share a tile or row.
  int cluster_workers = 1;
  bool has_tma_and_wgmma = false;

  /// Limits on a fused kernel. A single primitive always gets its kernel.
  int max_operations = 256;
  int max_buffers = 128;
  /// If not 0, the buffers that the device can give to one nest, packed weights included. Its faults count as one.
  int max_bindings = 0;
  int max_contractions_per_nest = 4;

  [[nodiscard]] int panel_width(DType dtype) const { return tile_columns * 32 / bits_of(dtype); }
};

}  // namespace fusile
