// A tile of results, spread over the registers of a workgroup.
#pragma once

#include "backend/webgpu/grid.h"

namespace fusile::webgpu {

/// A thread's vectors of one term, by line and then by quad.
using Sums = std::vector<std::string>;
using Results = std::map<TermId, Sums>;

struct Tile {
  Grid grid;
  Expr thread;
  /// Where it begins.
  Along lines;
  Along columns;

  [[nodiscard]] Expr across() const { return mod(floor_div(thread, grid.along), grid.across); }
  [[nodiscard]] Expr along() const { return mod(thread, grid.along); }
  [[nodiscard]] Expr slice() const { return floor_div(thread, i64{grid.along} * grid.across); }
  [[nodiscard]] int vectors() const { return grid.lines * grid.quads; }

  /// Within the tile: those of the thread's vector with this number.
  [[nodiscard]] Expr line_of(const Expr& vector) const;
  [[nodiscard]] Expr quad_of(const Expr& vector) const;
  /// Does the work for that vector's points.
  void write_vector(Scope& scope, const Expr& vector, const Work& work) const;
};

/// The workgroups that cover the nest's batch and these axes.
Expr tiles_of(const Nest& nest, const Grid& grid, IndexSet lines, IndexSet columns);
/// The tile of such a workgroup. It moves the scope to the tile's point of the batch.
Tile place_tile(PartScope& top, const Grid& grid, std::vector<int> lines, std::vector<int> columns);

/// Variables, with this value in each lane.
Sums declare_sums(Code& code, const Tile& tile, const std::string& stem, DType dtype, const std::string& value = "");

/// The values of `id` at the thread's points, and `beyond` at those that lie outside.
Sums evaluate_in_tile(Scope& scope, const Tile& tile, TermId id, DType dtype, const Results& given,
                      const std::string& beyond = "");

/// Writes a loop over the thread's vectors. `body` gets the number of one, and work whose inputs are its results. Where
/// the grid has several slices, it adds up theirs first.
void for_each_vector(Part& part, const Scope& scope, const Tile& tile, const Results& results,
                     const std::function<void(Scope&, const Expr&, Work)>& body);

/// The same, to write these stores.
void write_epilogue(Part& part, const Scope& scope, const Tile& tile, const Results& results,
                    std::span<const int> stores);

/// The workgroup's array for operands of this type, with at least so many vectors.
std::string reserve_tiles(Part& part, DType dtype, int vectors);

}  // namespace fusile::webgpu
