#include "backend/webgpu/schedule.h"

#include "support/text.h"

namespace fusile::webgpu {

Work all_stores(const Nest& nest) {
  Work work;
  for (int store = 0; store < std::ssize(nest.stores); ++store) work.stores.push_back(store);
  return work;
}

Expr open_loop(Scope& scope, int id, const std::string& stem, const Expr& first, const Expr& extent, int stride) {
  const DType type = index_type(extent);
  const std::string counter = scope.code().fresh(stem);
  const std::string start = scope.index(first, type);
  scope.code().open("for ({0} = {1}; {2} < {3}; {2} += {4})", dialect().variable(type, counter), start, counter,
                    scope.index(extent, type), stride);
  return scope.adopt_index(id, extent, {counter, type});
}

void write_within(Scope& scope, std::initializer_list<std::pair<Expr, Expr>> positions,
                  const std::function<void(Scope&)>& body) {
  std::vector<std::string> conditions;
  for (const auto& [position, extent] : positions) {
    if (provably_at_most(position + 1, extent)) continue;
    const DType type = index_type(position) == index_type(extent) ? index_type(extent) : DType::Int64;
    const std::string left = scope.index(position, type);
    conditions.push_back(fmt::format("{} < {}", left, scope.index(extent, type)));
  }
  if (!conditions.empty()) scope.code().open("if ({})", join(conditions, " && "));
  Scope inside = scope;
  body(inside);
  if (!conditions.empty()) scope.code().close();
}

}  // namespace fusile::webgpu
