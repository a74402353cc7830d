#include "backend/cuda/products/epilogue.h"

#include <algorithm>
#include <map>

#include "backend/cuda/dialect.h"
#include "backend/cuda/products/prefetch.h"

namespace fusile::cuda {
namespace {

// For one piece, even if the sums leave none to spare.
constexpr int kRegistersToFetch = 8;

}  // namespace

Walk plan_fragment_pieces(const Nest& nest, const Side& columns, const Work& work, int most) {
  while (columns.size % (kLanesInRow * most) != 0) most /= 2;
  // A float32 bias may take two accesses, if that gives the stores their full width.
  const bool stores_halves =
      std::ranges::all_of(work.stores, [&](int store) { return is_half(nest.terms[nest.stores[store].value].dtype); });
  return plan_walk(nest, columns.axes, work, most, (stores_halves ? 2 : 1) * kVectorBytes);
}

Epilogue::Epilogue(const Nest& nest, const Gemm& gemm, std::span<const TermId> products)
    : nest_(nest), work_(gemm.epilogue), walk_{.axes = gemm.axes[1]}, presums_(gemm.presums) {
  for (std::size_t n = 0; n < products.size(); ++n) {
    work_.inputs[products[n]] = {fmt::format("products[{}]", n), DType::Float32};
  }
  loads_ = plain_loads(nest_, work_, nest_.terms[products.front()].free);
}

EpilogueCost Epilogue::cost() const {
  const auto is_stream = [&](TermId id) { return (nest_.terms[id].free & nest_.rows) != 0; };
  const auto streams = static_cast<int>(std::ranges::count_if(loads_, is_stream));
  const int reducing =
      static_cast<int>(work_.outputs.size()) * (presums_ ? kInstructionsToPresum : kInstructionsToReduce);
  int bytes = 0;
  for (const TermId id : loads_) bytes += is_stream(id) ? static_cast<int>(bytes_of(nest_.terms[id].dtype)) : 0;
  return {instructions_of(nest_, work_) + reducing, streams,
          streams > 0 ? static_cast<int>(loads_.size()) - streams : 0, bytes};
}

int Epilogue::choose_width(int tile_columns, int most) {
  walk_ = plan_fragment_pieces(nest_, {walk_.axes, tile_columns}, work_, most);
  return walk_.width;
}

Epilogue::Prefetch Epilogue::write_fetch(const Scope& scope, const Side& rows, const Side& columns, int pieces,
                                         int registers) {
  const auto registers_for = [&](std::span<const TermId> loads) { return registers_of(nest_, loads, walk_.width); };
  std::vector<TermId> fetched = loads_;
  // What is the same in all rows, such as a bias, is mostly in the L1 cache.
  if (registers_for(fetched) * pieces > registers) {
    std::erase_if(fetched, [&](TermId id) { return (nest_.terms[id].free & nest_.rows) == 0; });
  }
  const int freed = static_cast<int>(work_.inputs.size()) * walk_.width;
  while (!fetched.empty() && registers_for(fetched) > std::max(registers, kRegistersToFetch)) fetched.pop_back();

  work_.inputs.merge(write_prefetch(scope, walk_, fetched, rows, columns, false));
  write_warm(scope, fetched, rows, columns);
  if (fetched.empty()) return {.window = pieces};
  const int each = registers_for(fetched);
  return {.window = std::min(registers / each, pieces), .growth = freed >= each ? 2 : 1};
}

void Epilogue::write_warm(Scope scope, std::span<const TermId> loads, const Side& rows, const Side& columns) const {
  Code& code = scope.code();
  code.open("const auto warm = [&](i32 line, i32 vector)");
  if (!loads.empty()) {
    const Expr step = enter_clamped(scope, rows, columns, walk_.width);
    scope.bind(walk_.axes, step * walk_.width);
  }
  for (const TermId id : loads) {
    const Term& load = nest_.terms[id];
    code.line("bring_into_cache(&{}[{}]);", buffer_name(load.tensor), scope.index(load.index));
  }
  code.close(";");
}

void Epilogue::write_finish(const Scope& scope, GemmTile& tile, std::string_view more_parameters,
                            std::string copy) const {
  tile.begin_epilogue(scope, walk_, std::move(copy));
  const std::map<TermId, Work::Lanes> summands = presums_ ? work_.outputs : std::map<TermId, Work::Lanes>();
  for (const auto& [id, lanes] : summands) scope.code().line("ColumnSums<{}> {}_sums;", walk_.width, lanes.name);
  scope.code().open("const auto finish = [&](i32 line, i32 vector, {}* products, {})", vector_type("f32", walk_.width),
                    more_parameters);
  tile.write_piece(scope, work_.inputs);
  for (const auto& [id, lanes] : summands) {
    const std::string first = tile.presum(id, "line", fmt::format("vector * {}", walk_.width));
    scope.code().line("{0}_sums.add({0}, &{1});", lanes.name, first);
  }
  scope.code().close(";");
}

}  // namespace fusile::cuda
