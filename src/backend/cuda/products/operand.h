// How an operand of a product gets from global memory into a tile of device/swizzled_tile.cuh or device/tile.cuh.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/schedule.h"
#include "backend/gpu/products/side.h"
#include "backend/gpu/steps.h"

namespace fusile::cuda {

// As in device/swizzled_tile.cuh, for 16-bit elements.
inline constexpr int kUnitElements = 8;
inline constexpr int kPanelElements = 64;

/// From the cheapest.
enum class Transfer : std::uint8_t {
  Tma,      ///< Boxes, by TMA.
  CpAsync,  ///< Units of 16 bytes, by `cp.async`: the patches of a convolution, or gathered rows.
  Compute,  ///< Through registers: a prologue, or strides that are not aligned.
};

struct Operand {
  TermId term = kNoTerm;
  DType dtype = DType::Float16;
  bool along_depth = true;
  Transfer transfer = Transfer::Compute;
  /// Along the lines.
  Walk walk;
  /// Whether it can be read before `await_inputs`.
  bool read_only = false;
  /// For TMA: the view, with boxes still to be sized, and the batch axes that it has from its third on.
  TensorMap map;
  std::vector<int> mapped_batch;

  [[nodiscard]] std::string tile_type(int outer, int depth) const;
  [[nodiscard]] int tile_bytes(int outer, int depth) const;
};

Operand plan_operand(const Task& task, const Term& product, int side, const std::vector<int>& outer,
                     const std::vector<int>& depth, Transfer cheapest);

/// The body of a function of a tile's `line` and `vector`, which gives a `UnitSource` for a copy, and else the lanes.
/// Past the end of the depth they are zeros.
void write_read(Scope scope, const Operand& operand, const Side& outer, const Side& depth);

/// Has `threads` threads fill `tile` with those; `thread` counts them.
void write_fill(const Scope& scope, const Operand& operand, const Side& outer, const Side& depth, std::string_view tile,
                int threads, std::string_view thread);

/// The same through TMA, into `slot`, or `with_partner` into that of both blocks of a pair. It adds the tensor map to
/// the kernel's, and returns its name.
std::string write_tma_fill(const Task& task, Scope scope, const Operand& operand, const Side& outer, const Side& depth,
                           std::string_view tile, bool with_partner);

}  // namespace fusile::cuda
