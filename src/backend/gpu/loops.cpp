#include "backend/gpu/loops.h"

#include <vector>

#include "support/text.h"

namespace fusile {
namespace {

/// Whether there was a line to write.
bool write_if_any(Code& code, const std::string& line) {
  if (!line.empty()) code.append(line);
  return !line.empty();
}

/// `body` gets the trip, or nothing if it stands for all of them.
void write_trips(const Scope& scope, const std::string& name, int count,
                 const std::function<void(std::optional<int>)>& body) {
  Code& code = scope.code();
  if (write_if_any(code, scope.dialect().unroll(kUnrollWholly))) {
    code.open("for ({0} = 0; {1} < {2}; {1}++)", scope.dialect().variable(DType::Int32, name), name, count);
    body(std::nullopt);
    code.close();
    return;
  }
  for (int trip = 0; trip < count; ++trip) {
    code.open_block();
    code.append(scope.dialect().known_integer(name, trip));
    body(trip);
    code.close();
  }
}

}  // namespace

Expr open_loop(Scope& scope, int id, const std::string& stem, const Expr& first, const Expr& extent, int stride,
               std::optional<int> unroll) {
  const DType type = index_type(extent);
  const std::string counter = scope.code().fresh(stem);
  const std::string start = scope.index(first, type);
  const std::string end = scope.index(extent, type);
  if (unroll) write_if_any(scope.code(), scope.dialect().unroll(*unroll));
  scope.code().open("for ({0} = {1}; {2} < {3}; {2} += {4})", scope.dialect().variable(type, counter), start, counter,
                    end, stride);
  return scope.adopt_index(id, extent.indices() == 0 ? extent : Expr(extent.bounds().max), {counter, type});
}

void write_unrolled(const Scope& scope, int id, const std::string& name, int count,
                    const std::function<void(Scope&, const Expr&)>& body) {
  write_trips(scope, name, count, [&](std::optional<int> trip) {
    Scope inside = scope;
    body(inside, trip ? Expr(*trip) : inside.adopt_index(id, count, {name}));
  });
}

void write_unrolled(const Scope& scope, const std::string& name, int count, const std::function<void()>& body) {
  write_trips(scope, name, count, [&](std::optional<int> /*trip*/) { body(); });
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

void write_within_rounded(Scope& scope, const Expr& position, const Expr& extent, i64 unit,
                          const std::function<void(Scope&)>& body) {
  if (exact_div(extent, unit)) {
    write_within(scope, {}, body);
  } else {
    write_within(scope, {{position, extent}}, body);
  }
}

void write_barrier(const Scope& scope) { scope.code().append(scope.dialect().barrier()); }

void write_await_inputs(const Scope& scope) { write_if_any(scope.code(), scope.dialect().await_inputs()); }

}  // namespace fusile
