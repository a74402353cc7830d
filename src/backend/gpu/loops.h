// Loops, guards and barriers, in any dialect. No thread leaves a part early, since in WGSL all must reach a barrier.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <utility>

#include "backend/gpu/scope.h"

namespace fusile {

/// For `open_loop`.
inline constexpr int kUnrollWholly = 0;

/// Opens `for (…) {` over `first`, `first + stride`, … below `extent`, and returns the counter as the index `id`.
/// `unroll` is only a hint.
Expr open_loop(Scope& scope, int id, const std::string& stem, const Expr& first, const Expr& extent, int stride = 1,
               std::optional<int> unroll = std::nullopt);

/// A loop that is certain to be unrolled, so that its counter may index registers. In the code the counter is `name`,
/// and `body` also gets it as an expression, for which it may take the index `id`. Where the language cannot be told to
/// unroll, `body` is called for each trip.
void write_unrolled(const Scope& scope, int id, const std::string& name, int count,
                    const std::function<void(Scope&, const Expr&)>& body);
/// The same, for a body that needs the counter only by its name.
void write_unrolled(const Scope& scope, const std::string& name, int count, const std::function<void()>& body);

/// Writes `body` under the condition that each position is below its extent, as far as that is in doubt.
void write_within(Scope& scope, std::initializer_list<std::pair<Expr, Expr>> positions,
                  const std::function<void(Scope&)>& body);

/// The same for a position that runs up to the next multiple of `unit`.
void write_within_rounded(Scope& scope, const Expr& position, const Expr& extent, i64 unit,
                          const std::function<void(Scope&)>& body);

void write_barrier(const Scope& scope);
/// For a part that `awaits_inputs`.
void write_await_inputs(const Scope& scope);

}  // namespace fusile
