// FlashAttention: what has been summed is kept relative to the row max so far, and is scaled down when that rises.
#include <array>

#include "backend/webgpu/dialect.h"
#include "backend/webgpu/products/chain_writer.h"
#include "backend/webgpu/rows/team.h"

namespace fusile::webgpu {
namespace {

constexpr Team kTeamOfLine{.size = ChainWriter::kAlong};

/// A vector of weights after a scaling by `by`: one value, or a vector of the term's own type.
std::string scaled(Scaling::Kind kind, const std::string& weights, const std::string& by) {
  switch (kind) {
    case Scaling::Kind::Times: return fmt::format("{} * {}", weights, by);
    case Scaling::Kind::Over: return fmt::format("{} / {}", weights, by);
    case Scaling::Kind::ZeroUnless: return fmt::format("select(vec4(0.0f), {}, {})", weights, by);
    case Scaling::Kind::ZeroIf: return fmt::format("select({}, vec4(0.0f), {})", weights, by);
    case Scaling::Kind::ZeroIfNaN: return fmt::format("select({}, vec4(0.0f), is_nan_f32({}))", weights, by);
  }
  FUSILE_UNREACHABLE();
}

class AttentionWriter {
 public:
  AttentionWriter(const Task& task, const SoftmaxChain& chain, Part& part)
      : task_(task),
        nest_(task.nest),
        chain_(chain),
        part_(part),
        code_(part.code),
        writer_(task, part, nest_.terms[chain.pv].bound, "FlashAttention"),
        result_(writer_.tile_of(chain.pv)),
        pv_(writer_.declare(chain.pv)) {}

  void write() {
    for (int line = 0; line < writer_.lines(); ++line) {
      code_.line("var {} = -infinity_f32();", row_maxima_.emplace_back(code_.fresh("row_max")));
      code_.line("var {} = 0.0f;", row_sums_.emplace_back(code_.fresh("row_sum")));
    }
    writer_.for_each_tile_of_keys(find_key_masks(nest_, chain_), row_maxima_,
                                  [&](Scope& scope, const Tile& tile) { write_tile(scope, tile); });
    Results results{{chain_.pv, pv_}};
    for (int line = 0; line < writer_.lines(); ++line) {
      code_.line("");
      const std::map<TermId, std::string> statistics = finish_statistics(line);
      finish_line(line, statistics);
      for (const auto& [id, value] : statistics) {
        results[id].insert(results[id].end(), result_.grid.quads, fmt::format("vec4({})", value));
      }
    }
    writer_.write_stores(results);
  }

 private:
  [[nodiscard]] std::span<const std::string> pv_in(int line) const {
    return std::span(pv_).subspan(static_cast<std::size_t>(line) * result_.grid.quads, result_.grid.quads);
  }

  void join(const std::string& variable, Op op) const {
    write_join(task_, part_, kTeamOfLine, {{variable, DType::Float32}}, [&](std::span<const std::string> other) {
      code_.line("{} = {};", variable,
                 spell(dialect(), op, DType::Float32, DType::Float32, std::array{variable, other[0]}));
    });
  }

  void write_tile(Scope& scope, const Tile& tile) const {
    const Results scores{{chain_.scores, writer_.multiply(scope, tile, chain_.scores)}};
    const Sums weights = evaluate_in_tile(scope, tile, chain_.logits, DType::Float32, scores, "-infinity_f32()");
    for (int line = 0; line < writer_.lines(); ++line) {
      const std::string row_max = code_.fresh("new_max");
      const std::string decay = code_.fresh("decay");
      code_.line("var {} = highest_logit({}, {});", row_max, weights[line], row_maxima_[line]);
      join(row_max, Op::Max);
      code_.line("let {} = weight_of({}, {});", decay, row_maxima_[line], row_max);
      code_.line("{} = {};", row_maxima_[line], row_max);
      code_.line("{0} = weights_of({0}, {1});", weights[line], row_max);
      code_.line("{0} = fma({0}, {1}, dot({2}, vec4(1.0f)));", row_sums_[line], decay, weights[line]);
      for (const std::string& sums : pv_in(line)) code_.line("{} *= {};", sums, decay);
    }
    for (const Scaling& scaling : chain_.of_element) {
      const DType dtype = nest_.terms[scaling.term].dtype;
      const Sums factors = evaluate_in_tile(scope, tile, scaling.term, dtype, {}, dtype == DType::Bool ? "" : "1.0f");
      for (int line = 0; line < writer_.lines(); ++line) {
        code_.line("{} = {};", weights[line], scaled(scaling.kind, weights[line], factors[line]));
      }
    }
    writer_.multiply_values(scope, tile, weights, chain_.pv, pv_);
  }

  [[nodiscard]] std::map<TermId, std::string> finish_statistics(int line) const {
    join(row_sums_[line], Op::Add);
    code_.comment("Without a finite row max, the graph's own arithmetic has a NaN in each weight.");
    code_.open("if (!is_finite_f32({}))", row_maxima_[line]);
    code_.line("{} = nan_f32();", row_sums_[line]);
    for (const std::string& sums : pv_in(line)) code_.line("{} = vec4(nan_f32());", sums);
    code_.close();
    std::map<TermId, std::string> statistics{{chain_.row_max, row_maxima_[line]},
                                             {chain_.row_sum, row_sums_[line]},
                                             {chain_.any_visible, fmt::format("is_visible({})", row_maxima_[line])}};
    statistics.erase(kNoTerm);
    return statistics;
  }

  void finish_line(int line, const std::map<TermId, std::string>& statistics) {
    const Expr row = result_.lines.position + result_.line_of(line * result_.grid.quads);
    write_within(writer_.scope(), {{row, nest_.extent(nest_.rows)}}, [&](Scope& scope) {
      scope.bind(result_.lines.axes, row);
      for (const auto& [id, value] : statistics) scope.give(id, value);
      for (const Store& store : nest_.stores) {
        if (store.axes == nest_.outer())
          write_within(scope, {{result_.along(), 1}}, [&](Scope& first) { first.store(store); });
      }
      for (const Scaling& scaling : chain_.of_row) {
        const std::string by = scope.value(scaling.term);
        for (const std::string& sums : pv_in(line)) code_.line("{} = {};", sums, scaled(scaling.kind, sums, by));
      }
    });
  }

  const Task& task_;
  const Nest& nest_;
  const SoftmaxChain& chain_;
  Part& part_;
  Code& code_;
  ChainWriter writer_;
  Tile result_;
  Sums pv_;
  /// By line. A row sum is of the thread's own keys until the end.
  std::vector<std::string> row_maxima_;
  std::vector<std::string> row_sums_;
};

}  // namespace

Part schedule_attention(const Task& task, const SoftmaxChain& chain) {
  Part part;
  AttentionWriter(task, chain, part).write();
  return part;
}

}  // namespace fusile::webgpu
