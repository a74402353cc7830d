// How an operand of a product gets from global memory into a tile of device/swizzled_tile.cuh or device/tile.cuh.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/walk.h"

namespace fusile::cuda {

// As in device/swizzled_tile.cuh, for 16-bit elements.
inline constexpr int kUnitElements = 8;
inline constexpr int kPanelElements = 64;

/// Some axes, flattened, and the stretch of them that a tile covers.
struct Side {
  /// The outermost first.
  std::vector<int> axes;
  int size = 0;
  /// The variable that holds the first point, a multiple of `size`.
  std::string first;

  [[nodiscard]] Expr points(const Nest& nest) const;
  /// Declares `first`, for tile number `tile`.
  void declare_first(Scope& scope, std::string_view tile) const;

  enum class Beyond : std::uint8_t { Clamp, Flag };
  struct Entry {
    Expr index;
    /// With `Flag`: the condition under which `index` is not to be used. Empty if that never happens.
    std::string is_beyond;
  };
  /// Declares the index of the vector of `width` points that lies `within` the tile.
  Entry enter(Scope& scope, ScheduleIndex id, std::string_view within, int width, Beyond beyond) const;
};

/// Moves to the row `line` of a tile, and returns the index of its vector `vector`, or of the nearest that exists.
Expr enter_clamped(Scope& scope, const Side& rows, const Side& columns, int width);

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
