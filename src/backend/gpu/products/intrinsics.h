// What a kind of GPU gives the schedules of products: its main loops, which multiply a tile's operands into sums.
#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "backend/gpu/products/gemm_tile.h"

namespace fusile {

/// A main loop that all threads of a block go through together, so that other work may come before and between.
class MainLoop {
 public:
  /// A part of a product's depth. Its length is a power of two from 32 on, and divides where it begins.
  struct Slab {
    Expr first;
    int length = 0;
  };

  virtual ~MainLoop() = default;

  /// `product` is a position in `Gemm::products`. Its sums start at zero.
  virtual void declare_sums(const Scope& scope, std::size_t product) = 0;
  /// Adds a slab, or the block's share of the whole depth, to them.
  virtual void multiply(const Scope& scope, std::size_t product, const std::optional<Slab>& slab) = 0;
  /// Deals out the sums of all products, in pieces, to `GemmTile::write_piece`.
  virtual void finish(const Scope& scope) = 0;
};

/// One way for a main loop to go through a GEMM.
struct Tiling {
  using MakeLoop = std::function<std::unique_ptr<MainLoop>(GemmTile&)>;
  /// For a loop whose warps have different jobs: each of them places the tiles that it works on.
  using WriteSpecialized = std::function<void(GemmTile&, Scope&)>;

  TileShape shape;
  /// All but its blocks and its code. Its description says what is special about the loop.
  Part part;
  /// If not 0, at most so many blocks take the tiles in turn.
  int persistent_blocks = 0;
  /// Of one multiprocessor, for all the tiles.
  double cycles = 0;
  std::variant<MakeLoop, WriteSpecialized> loop;
  /// Whether it is for `Gemm::presumming`.
  bool presums = false;
};

/// No `ProductIntrinsics::vectors_in_flight` is larger.
inline constexpr int kMostVectorsInFlight = 16;

class ProductIntrinsics {
 public:
  virtual ~ProductIntrinsics() = default;

  /// Those that fit, at least one and at most `most`, the most promising first.
  [[nodiscard]] virtual std::vector<Tiling> tilings(const Task& task, const Gemm& gemm, int most) const = 0;

  /// For products that share a block with a tile of sparse rows: small ones, the best first. Each makes a `MainLoop`.
  [[nodiscard]] virtual std::vector<Tiling> tilings_beside_rows(const Task& task,
                                                                std::span<const TermId> products) const = 0;

  /// Whether products gain from one tile though they share no store, because their left operand is read once.
  [[nodiscard]] virtual bool multiplies_side_by_side() const = 0;

  /// The vectors that a thread should have on their way from memory, where nothing else limits a kernel.
  [[nodiscard]] virtual int vectors_in_flight() const = 0;

  /// Adds the dot product of two vectors to `sum`, if there are instructions for that. `lanes` are those on the left.
  virtual bool add_dot(Part& part, ValueType lanes, const std::string& sum,
                       const std::array<std::string, 2>& vectors) const = 0;
};

}  // namespace fusile
