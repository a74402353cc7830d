// How a GEMV, a product with few rows, is cut into blocks. Its time is that of reading the right operand, the weights.
//
// A block is small, and asks for all of its weights at once, ahead of the wait for its inputs. So the registers of the
// GPU are a queue of loads in flight, which the blocks of the next launch keep filled as those of this one retire.
#pragma once

#include "backend/gpu/part.h"
#include "backend/gpu/team.h"
#include "backend/gpu/walk.h"

namespace fusile {

struct MatvecPlan {
  /// The products that sum over the same axes.
  struct Run {
    std::vector<TermId> products;
    Walk depth;
    /// The steps that a member has in flight. A deeper product takes several rounds of them.
    int turns = 1;
  };

  std::vector<TermId> products;
  std::vector<Run> runs;
  /// Either this walk has vectors, or those through the depth have.
  Walk columns;
  /// A team shares the depth of `team_steps` steps through the columns, for `rows` rows.
  Team team;
  int team_steps = 1;
  int rows = 1;
  int resident_blocks = 1;
  int schedules = 1;

  [[nodiscard]] int teams() const { return kBlockThreads / team.size; }
  [[nodiscard]] int team_columns() const { return team_steps * columns.width; }
  [[nodiscard]] int block_columns() const { return teams() * team_columns(); }
  /// Of one thread.
  [[nodiscard]] int sums() const { return static_cast<int>(products.size()) * rows * team_columns(); }
};

/// The products have the same axes.
MatvecPlan plan_matvec(const Task& task, std::span<const TermId> products);

/// Whether a matvec's blocks would each read a narrow strip down many rows of the weights. Tiles can split the depth
/// among blocks, and read whole lines.
bool is_faster_in_tiles(const Task& task, const MatvecPlan& plan);

/// What the lanes multiply: bytes as they are, and quantized weights without their scale.
TermId multiplicand(const Nest& nest, const Term& product, int side);

/// Puts operand `side` of each product into a variable, named `stem` and the operand's id, and followed by `suffix`.
Work read_operands(const Nest& nest, std::span<const TermId> products, int side, std::string_view stem = {},
                   std::string_view suffix = {});

}  // namespace fusile
