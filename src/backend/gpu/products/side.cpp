#include "backend/gpu/products/side.h"

#include "support/text.h"

namespace fusile {

Expr Side::points(const Nest& nest) const { return nest.extent(set_of(axes)); }

void Side::declare_first(Scope& scope, std::string_view tile) const {
  const Dialect& dialect = scope.dialect();
  const DType type = index_type(points(scope.nest()));
  scope.code().line("{} = {}({}) * {}{}{};", dialect.constant(type, first), dialect.type(type), tile, size,
                    origin.empty() ? "" : " + ", origin);
}

Side::Entry Side::enter(Scope& scope, ScheduleIndex id, std::string_view within, int width, Beyond beyond) const {
  const Expr all = points(scope.nest());
  const Expr vectors = floor_div(all, width);
  const DType type = index_type(all);
  const bool is_ragged = !exact_div(all, size) || (scope.nest().ragged && !end.empty());
  std::string value = fmt::format("{} + {}", width == 1 ? first : fmt::format("{} / {}", first, width),
                                  type == DType::Int64 ? fmt::format("i64({})", within) : std::string(within));
  if (is_ragged && beyond == Beyond::Clamp) value = fmt::format("min({}, {})", value, scope.index(vectors - 1, type));
  const std::string name = scope.declare(type, id == Row ? "row" : id == Column ? "column" : "depth", value);

  std::vector<std::string> outside;
  if (beyond == Beyond::Flag) {
    FUSILE_ASSERT(width == 1 || (begin.empty() && end.empty()));
    if (!begin.empty()) outside.push_back(fmt::format("{} < {}", name, begin));
    if (!end.empty() || is_ragged) {
      outside.push_back(fmt::format("{} >= {}", name, end.empty() ? scope.index(vectors, type) : end));
    }
  }
  return {scope.adopt_index(id, vectors, {name, type}), join(outside, " || ")};
}

Expr enter_clamped(Scope& scope, const Side& rows, const Side& columns, int width) {
  scope.bind(rows.axes, rows.enter(scope, Row, "line", 1, Side::Beyond::Clamp).index);
  return columns.enter(scope, Column, "vector", width, Side::Beyond::Clamp).index;
}

void write_inside(const Scope& scope, std::initializer_list<Side::Entry> entries, const std::function<void()>& body) {
  std::vector<std::string> outside;
  for (const Side::Entry& entry : entries) {
    if (!entry.is_beyond.empty()) outside.push_back(entry.is_beyond);
  }
  if (!outside.empty()) scope.code().open("if (!({}))", join(outside, " || "));
  body();
  if (!outside.empty()) scope.code().close();
}

}  // namespace fusile
