// How an operand of a product gets from global memory into a tile of device/swizzled_tile.cuh or device/tile.cuh.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/products/tensor_view.h"
#include "backend/cuda/schedule.h"
#include "backend/gpu/products/side.h"
#include "backend/gpu/steps.h"

namespace fusile::cuda {

/// From the cheapest.
enum class Transfer : std::uint8_t {
  Tma,      ///< Boxes, or the patches of a convolution, by TMA.
  CpAsync,  ///< Vectors, by `cp.async`: gathered rows, or patches that TMA cannot take.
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
  /// For each element, the sectors of 32 bytes that its loads pass over, where they are not contiguous.
  double skipped_sectors = 0;
  /// Whether a load tests its place first, as that of a padded patch does.
  bool is_guarded = false;
  /// The terms of a copy's place that are loaded, and differ only from line to line.
  std::vector<TermId> line_positions;
  /// Whether it must be rounded to TF32 on its way, since wgmma would cut it off.
  bool rounds = false;
  /// For TMA.
  TensorView view;

  [[nodiscard]] std::string tile_type(int outer, int depth) const;
  [[nodiscard]] int tile_bytes(int outer, int depth) const;
};

/// The pipeline `steps_by_panels` (see `TileAxes`), and also takes copies that are narrower than a unit.
Operand plan_operand(const Task& task, const Term& product, int side, const std::vector<int>& outer,
                     const std::vector<int>& depth, Transfer cheapest, bool steps_by_panels = false);

/// The body of a function of a tile's `line` and `vector`, which gives a `UnitSource` for a copy, and else the lanes.
/// Past the end of the depth they are zeros.
void write_read(Scope scope, const Operand& operand, const Side& outer, const Side& depth,
                const std::map<TermId, std::string>& given = {});

/// Has `threads` threads fill `tile` with those; `thread` counts them.
void write_fill(const Scope& scope, const Operand& operand, const Side& outer, const Side& depth, std::string_view tile,
                int threads, std::string_view thread, const std::map<TermId, std::string>& given = {});

/// Loads the `line_positions` of a thread's lines once for all steps. Returns what `write_fill` is to be given.
std::map<TermId, std::string> write_line_positions(Scope scope, const Operand& operand, const Side& outer, int threads,
                                                   std::string_view thread);

/// The same through TMA, into `slot`, or `with_partner` into that of both blocks of a pair. It adds the tensor map to
/// the kernel's, and returns its name. A right operand may come `with_runs_of_columns`, of `run` each.
std::string write_tma_fill(const Task& task, Scope scope, const Operand& operand, const Side& outer, const Side& depth,
                           std::string_view tile, bool with_partner, int run = 0);

}  // namespace fusile::cuda
