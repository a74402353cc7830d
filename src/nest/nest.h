// A loop nest: what a fused group computes, written as scalar terms over named axes.
//
// The planner builds a nest for each merge that it considers, so what it judges and prices is exactly what a back end
// later compiles. Views have disappeared into the offsets of loads. A nest fixes no threads and no loop order; it only
// says which axes are independent, and in which stages the work for one row must happen.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/primitives.h"
#include "symbolic/expr.h"

namespace fusile {

using TermId = int;
inline constexpr TermId kNoTerm = -1;

/// The ids above these are left to back ends, for the loops that they introduce.
inline constexpr int kMaxVariables = 56;

enum class TermKind : std::uint8_t {
  Literal,
  /// `index` as an int64.
  Index,
  /// Whether `index >= 0`.
  Condition,
  /// Element `index` of `tensor`. With an operand, a guard: where that is false nothing is read, and the value is 0.
  Load,
  /// The primitive `op` on the operands. 16-bit floats are only loaded, stored, cast and bitcast.
  Apply,
  /// Turns the int64 first operand into a position in [0, `index`), the value of `variable`: a negative one counts
  /// from the end, and one out of range is clamped. That one is also written to the int64 in `tensor`, unless the
  /// second operand, if there is one, is false.
  Position,
  /// `reducer` over the axes in `bound`. ArgMax and ArgMin give the second operand at the extreme of the first; of
  /// equal extremes, the least.
  Reduce,
  /// The sum over the axes in `bound` of the product of the operands, with the shape of a matrix product.
  Contract,
  /// `reducer` of the first operand over the one axis in `bound`, from the second operand up to the third. `index`
  /// numbers the segments; it flattens some of the nest's rows, and each segment begins where the one before ends.
  Segment,
  /// For how many points of the one axis in `bound` the operand holds, given that those come first: a bisection.
  Search,
  /// The discrete Fourier transform of a row, which stays on chip and has no value of its own. The operands are the
  /// real and the imaginary part of element `index` of the row. That counts the points of `bound`, a power of two.
  Transform,
  /// Number `index` of the first operand, a transform: the two parts of each bin in turn, and then those of the first
  /// bin again. A second operand is a guard, as for Load.
  Bin,
};

/// A scalar function of the axes in `free`. Operands come before their users, and equal terms are one term.
struct Term {
  TermKind kind = TermKind::Literal;
  DType dtype = DType::Float32;
  std::vector<TermId> operands;
  Op op = Op::Add;
  Reducer reducer = Reducer::Sum;
  Scalar literal;
  Expr index;
  /// A graph node while planning, and a buffer of the kernel afterwards.
  int tensor = -1;
  int variable = -1;
  /// A bound axis may also be in use further out; inside this term it is a new loop.
  IndexSet bound = 0;
  /// Of Contract: the operands' type in the graph. If it is a 16-bit float, they may be rounded to it. If it
  /// is an 8-bit integer and the sum an int32, each is a cast from an 8-bit integer, of either sign.
  DType operand_dtype = DType::Float32;
  /// Of Contract: float32 operands may be rounded to TF32.
  bool tf32 = false;
  /// Of Contract: the right operand is a load from weights packed as [batch][panel][depth][column in panel].
  bool packed = false;
  /// Of Contract: the right operand is dequantized from words that lie as `nest/rewrites/quantized_packing.h` says.
  bool quantized = false;
  /// Of Contract, for a 3×3 convolution with steps of one on a target that `has_winograd`: the height and width of its
  /// result. `index` then flattens the image, the line, the pixel, and the window's line, pixel and channel.
  std::vector<Expr> image;
  /// Of such a Contract: the side for which the packed weights are transformed (`nest/winograd.h`), or 0.
  int winograd_side = 0;
  /// Of Transform: the exponent is positive.
  bool inverse = false;
  IndexSet free = 0;

  [[nodiscard]] bool is_loop() const {
    return kind == TermKind::Reduce || kind == TermKind::Contract || kind == TermKind::Segment ||
           kind == TermKind::Search || kind == TermKind::Transform;
  }
};

/// An index variable: an axis or, if it has a `position`, the value of that term.
struct IndexVariable {
  Expr extent;
  TermId position = kNoTerm;
};

/// Writes `value` to element `offset` of `tensor`, once for each point of `axes`. The offset may use positions, which
/// then need no loop term; of several points with the same offset, any may win.
struct Store {
  int tensor = -1;
  Expr offset;
  TermId value = kNoTerm;
  IndexSet axes = 0;
};

enum class StageKind : std::uint8_t { Reduce, Contract, Transform, Store };

/// One pass over a row, or over a tile of rows. What a stage leaves on chip, later stages read and do not recompute.
/// A Reduce term that is no stage's result varies within a row: it is a serial loop wherever it is used.
struct Stage {
  StageKind kind = StageKind::Store;
  /// Besides the batch and the rows: the reduced or transformed axes, the columns of the products, or the stores' other
  /// axes.
  IndexSet axes = 0;
  /// The loop terms that this stage computes. None depends on another.
  std::vector<TermId> results;
  /// Terms that a Reduce stage computes on its way, for each point of `axes`, and that later stages need again. A
  /// back end that has no room for them may recompute them.
  std::vector<TermId> kept;
  /// Positions in `Nest::stores`.
  std::vector<int> stores;
  /// Which of `axes` makes most accesses contiguous; -1 if there is none, or if `Nest::lane_axis` is set.
  int lane_axis = -1;
};

/// A ragged batch, as of a grouped product: each row belongs to one point of the batch, its group. The nest has only
/// the points whose row lies from `begin` up to `end`.
struct Ragged {
  /// Once the roles are assigned, these are the one axis of the batch and the one axis of the rows, or of the depth.
  Expr group;
  Expr row;
  /// int64, of the group alone, with `0 <= begin <= end <= rows` whatever the data. Each group begins where the one
  /// before ends. If not, evaluating the `end` of every group reports a fault.
  TermId begin = kNoTerm;
  TermId end = kNoTerm;
  /// Whether the nest's one product sums over `row`, as the gradient of the groups' weights does.
  bool is_depth = false;
};

/// Several axes are flattened in the order of their ids, the lowest outermost.
struct Nest {
  std::vector<IndexVariable> variables;
  std::vector<Term> terms;
  std::vector<Store> stores;

  /// Points of `batch | rows` are independent of each other, and every store and every loop term depends on all of
  /// these axes. Of a product, both operands depend on the batch, only the left on the rows, and only the right on the
  /// columns; the right operand holds no loop term. Without products there is no batch.
  IndexSet batch = 0;
  IndexSet rows = 0;
  /// If set, the only loop terms are products with the same axes, and every store needs one. Their `index` flattens the
  /// group, the row and the column.
  std::optional<Ragged> ragged;
  /// For each row, in order. Store stages come last.
  std::vector<Stage> stages;
  /// Set if accesses are most contiguous across neighbouring rows, along this axis, and not within a row: so for
  /// every pure map, and for reductions over an outer axis. Never set in a nest with products.
  int lane_axis = -1;
  /// If set, the nest has one store and no loop term. The store has one axis besides the rows, and writes its value
  /// combined with all those before it on that axis.
  std::optional<Reducer> scan;
  /// If set, the nest has one store and no loop term. The store fills its tensor in row-major order, and has one axis
  /// besides the rows. Its value is an int64 key, and it writes the positions that sort the keys of the row.
  bool sorts = false;

  [[nodiscard]] IndexSet outer() const { return batch | rows; }
  [[nodiscard]] Expr variable(int id) const { return Expr::index(id, variables[id].extent); }
  /// The number of points in `axes`. Beside the rows, a ragged batch adds none.
  [[nodiscard]] Expr extent(IndexSet axes) const;
  /// The rows of one point of the batch: on average, if that is ragged.
  [[nodiscard]] Expr rows_per_batch() const;
  [[nodiscard]] Expr depth_per_batch(const Term& product) const;
  [[nodiscard]] bool has_ragged_rows() const { return ragged && !ragged->is_depth; }
  [[nodiscard]] bool has_ragged_depth() const { return ragged && ragged->is_depth; }
  /// The position of the current point among those of `axes`.
  [[nodiscard]] Expr flat_index(IndexSet axes) const;
  /// The axes that `expr` depends on, directly or through positions.
  [[nodiscard]] IndexSet axes_of(const Expr& expr) const;
  /// If `offset` counts the points of some axes from zero, without gaps: those axes, the outermost first.
  [[nodiscard]] std::optional<std::vector<int>> axes_flattened_by(const Expr& offset) const;
  /// The operands, and the positions that `index` uses.
  [[nodiscard]] std::vector<TermId> dependencies(const Term& term) const;
  /// How far `offset` moves for a step along `axis`, if that is always the same.
  [[nodiscard]] std::optional<Expr> stride(const Expr& offset, int axis) const;
  [[nodiscard]] int count(TermKind kind) const;
  [[nodiscard]] bool has_stage(StageKind kind) const;
};

/// The ids in a set, ascending.
std::vector<int> ids_in(IndexSet set);
constexpr IndexSet set_of(std::span<const int> ids) {
  IndexSet set = 0;
  for (const int id : ids) set |= index_bit(id);
  return set;
}
constexpr bool contains(IndexSet set, IndexSet subset) { return (set & subset) == subset; }
constexpr int innermost(IndexSet set) { return static_cast<int>(std::bit_width(set)) - 1; }

/// Splits a row-major position among `extents` into an index for each. The first is not reduced modulo its extent.
std::vector<Expr> unflatten(const Expr& position, std::span<const Expr> extents);
Expr flatten(std::span<const Expr> index, std::span<const Expr> extents);

/// Marks the terms that `roots` need. It does not look behind a term that is marked in `given`, nor mark that one.
std::vector<bool> needed_terms(const Nest& nest, std::span<const TermId> roots, const std::vector<bool>& given = {});

}  // namespace fusile
