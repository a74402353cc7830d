// The processor that this process runs on.
#pragma once

#include <string>

#include "target/target.h"

namespace fusile::cpu {

/// In one nest.
inline constexpr int kMaxProducts = 4;

struct Host {
  std::string triple;
  std::string processor;
  std::string features;
  std::string description;

  int vector_bytes = 16;
  bool has_mask_registers = false;
  /// The LLVM intrinsics, for whole vectors, that add four products of bytes to a sum, that add two of 16-bit integers
  /// to each other, and that add two of bytes into 16 bits, with saturation. Empty where there is none.
  std::string byte_dot_product;
  std::string short_dot_product;
  std::string byte_pair_product;
  /// A register tile has up to this many rows, and this many panels of two vectors each.
  int tile_rows = 4;
  int tile_panels = 1;
  i64 l2_bytes = 0;

  [[nodiscard]] int vector_lanes(DType dtype) const { return vector_bytes * 8 / bits_of(dtype); }
  [[nodiscard]] int panel_width(DType dtype) const { return 2 * vector_lanes(dtype); }
  [[nodiscard]] int panel_bytes() const { return 2 * vector_bytes; }
  /// Whether a register tile of so few rows has room for further panels. It waits for memory, which gives more to
  /// several streams than to one, and gives most if the processor fetches them by itself.
  [[nodiscard]] bool streams_panels(i64 rows) const { return 2 * rows < tile_rows; }
};

const Host& host();

/// The host with `threads` of its cores.
Target host_target(int threads);

}  // namespace fusile::cpu
