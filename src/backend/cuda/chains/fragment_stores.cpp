#include "backend/cuda/chains/fragment_stores.h"

#include <algorithm>

#include "backend/cuda/products/epilogue.h"
#include "backend/gpu/products/gemm_tile.h"
#include "backend/gpu/shift.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

std::string of_own_row(std::span<const std::string> lines, std::string_view counter) {
  return fmt::format("({} % 2 == 0 ? {} : {})", counter, lines[0], lines[1]);
}

class FragmentStores {
 public:
  FragmentStores(const Scope& scope, const ChainPass& pass, const KnownTerms& known, const std::array<Side, 2>& sides)
      : scope_(scope), nest_(scope.nest()), code_(scope.code()), pass_(pass), known_(known), sides_(sides) {
    for (const auto& [id, tile] : known.tiles) {
      work_.inputs[id] = {fmt::format("pieces[{}]", work_.inputs.size()), DType::Float32};
    }
    work_.stores = pass.stores;
    walk_ = plan_fragment_pieces(nest_, sides[1], work_);
  }

  [[nodiscard]] std::string fragments() const {
    return fmt::format("Fragments<1, 1, {}, {}>", sides_[1].size, walk_.width);
  }

  void write_own() const {
    code_.line("#pragma unroll");
    code_.open("for (i32 piece = 0; piece < Sums::kPieces; piece++)");
    code_.line("const i32 line = warp_row + Sums::row(piece), vector = Sums::vector(piece);");
    if (!known_.tiles.empty()) code_.line("const Sums::Piece pieces[]{{{}}};", own_pieces());
    finish([&](Scope& row) { give_rows(row, known_, "piece"); });
    code_.close();
  }

  void write_merged(const ChainPlan& plan, const Fold& fold) const {
    code_.line("using Split = SplitFold<{}, {}, {}, {}, {}, {}, Sums>;", plan.row_warps, plan.key_warps, plan.split,
               plan.live_rows, std::max<std::size_t>(known_.of_rows.size(), 1), known_.tiles.size());
    code_.line("const auto own = [&](i32 piece) {{ return Split::State{{{{{}}}, {{{}}}}}; }};",
               join(known_.of_rows, ", ", [](const auto& value) { return of_own_row(value.second, "piece"); }),
               own_pieces());
    write_merge(fold);
    code_.open("const auto finish = [&](i32 line, i32 vector, const Split::State& state)");
    code_.line("const auto& pieces = state.pieces;");
    finish([&](Scope& row) {
      for (const auto& [id, lines] : known_.of_rows) row.give(id, member_of("state", id));
    });
    code_.close(";");
    code_.line("Split::run(rank, own, merge, finish);");
  }

 private:
  [[nodiscard]] std::string own_pieces() const {
    return join(known_.tiles, ", ",
                [](const auto& tile) { return fmt::format("take_piece<Sums>({}, piece)", tile.second[0]); });
  }

  /// For a product, one lane.
  [[nodiscard]] std::string member_of(std::string_view state, TermId id) const {
    const auto position = [&](const auto& terms) { return std::distance(terms.begin(), terms.find(id)); };
    return known_.tiles.contains(id) ? fmt::format("{}.pieces[{}][lane]", state, position(known_.tiles))
                                     : fmt::format("{}.of_row[{}]", state, position(known_.of_rows));
  }

  void write_merge(const Fold& fold) const {
    code_.open("const auto merge = [](Split::State& a, const Split::State& b)");
    std::map<TermId, std::string> merged;
    for (const RunningMax& running : fold.running) {
      const std::string shift_of_a = declare_shift(scope_, DType::Float32, member_of("a", running.max));
      const std::string shift_of_b = declare_shift(scope_, DType::Float32, member_of("b", running.max));
      const auto decay = [&](const std::string& own) {
        return scope_.declare(DType::Float32, "decay",
                              fmt::format("fast_exp({} - max({}, {}))", own, shift_of_a, shift_of_b));
      };
      const std::string of_a = decay(shift_of_a);
      const std::string of_b = decay(shift_of_b);
      for (const TermId id : running.sums) {
        merged[id] = fmt::format("fma({}, {}, {} * {})", of_a, member_of("a", id), of_b, member_of("b", id));
      }
    }
    for (const TermId id : fold.results) {
      const bool is_product = known_.tiles.contains(id);
      const Op combiner = is_product ? Op::Add : combiner_of(nest_.terms[id].reducer);
      merged.try_emplace(id, scope_.apply(combiner, DType::Float32, {member_of("a", id), member_of("b", id)}));
      if (is_product) code_.line("#pragma unroll");
      code_.line("{}{} = {};", is_product ? "for (i32 lane = 0; lane < Split::kWidth; lane++) " : "",
                 member_of("a", id), merged[id]);
    }
    code_.close(";");
  }

  void finish(const std::function<void(Scope&)>& give) const {
    write_piece(scope_, sides_, walk_, work_, [&](Scope& row) {
      give(row);
      if (pass_.row_stores.empty()) return;
      code_.open("if (vector == 0 && {} == 0)", sides_[1].first);
      Scope first = row;
      for (const int store : pass_.row_stores) first.store(nest_.stores[store]);
      code_.close();
    });
  }

  const Scope& scope_;
  const Nest& nest_;
  Code& code_;
  const ChainPass& pass_;
  const KnownTerms& known_;
  const std::array<Side, 2>& sides_;
  Work work_;
  Walk walk_;
};

}  // namespace

void give_rows(Scope& scope, const KnownTerms& known, std::string_view counter) {
  for (const auto& [id, lines] : known.of_rows) scope.give(id, of_own_row(lines, counter));
}

void store_fragments(const Scope& scope, const Chain& chain, const ChainPlan& plan, const ChainPass& pass,
                     const KnownTerms& known, const std::array<Side, 2>& sides) {
  const FragmentStores stores(scope, pass, known, sides);
  scope.code().open("/* the stores */");
  scope.code().line("using Sums = {};", stores.fragments());
  if (plan.shares_keys()) {
    stores.write_merged(plan, chain.passes.front().fold);
  } else {
    stores.write_own();
  }
  scope.code().close();
}

}  // namespace fusile::cuda
