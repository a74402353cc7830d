// Branches and loops on tensors. Where the condition can be read, they are the host's own.
#include <algorithm>

#include "frontend/tensor/queue.h"
#include "frontend/tensor/tracing.h"

namespace fusile {
namespace {

using lazy::Sight;

Tensor as_condition(const Tensor& x, std::string_view name) {
  if (x.dtype() != DType::Bool || x.size() != 1)
    fail("{}: a condition must be one bool, got {}", name, x.impl()->type.text());
  return x.ndim() == 0 ? x : reshape(x, {});
}

/// So that a trip or an arm gives the same types, whether it is traced or not.
Tensors strong(Tensors tensors) {
  for (Tensor& x : tensors) x = astype(x, x.dtype());
  return tensors;
}

std::vector<lazy::TensorType> types_of(const Tensors& tensors) {
  std::vector<lazy::TensorType> types;
  for (const Tensor& x : tensors) types.push_back(x.impl()->type);
  return types;
}

void require_alike(const std::vector<lazy::TensorType>& a, const std::vector<lazy::TensorType>& b,
                   std::string_view where) {
  if (a.size() != b.size()) fail("{}: {} values and {}", where, a.size(), b.size());
  const auto [one, other] = std::ranges::mismatch(a, b);
  if (one != a.end()) fail("{}: value {} is {} and {}", where, one - a.begin(), one->text(), other->text());
}

constexpr std::string_view kCarriedChange = "while_loop: the body changes what is carried";

}  // namespace

Tensors cond(const Tensor& condition, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false) {
  const Tensor holds = as_condition(condition, "cond");
  if (lazy::current_sight() == Sight::Values) return strong(holds.item() != 0 ? if_true() : if_false());
  const lazy::Traced first = lazy::trace([&](const Tensors&) { return if_true(); }, {}, Sight::Types);
  const lazy::Traced second = lazy::trace([&](const Tensors&) { return if_false(); }, {}, Sight::Types);
  require_alike(first.results, second.results, "cond: the branches differ");
  return lazy::enqueue_list({.name = "cond",
                             .role = lazy::Role::Branch,
                             .bodies = {first.function, second.function},
                             .results = first.results},
                            lazy::joined(lazy::joined({holds}, first.captured), second.captured), nullptr);
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition, const TensorFunction& body,
                   const Tensors& initial) {
  Tensors state = strong(initial);
  const std::vector<lazy::TensorType> types = types_of(state);
  const auto goes_on = [&](const Tensors& carried) { return Tensors{as_condition(condition(carried), "while_loop")}; };
  if (lazy::current_sight() == Sight::Values) {
    while (goes_on(state).front().item() != 0) {
      state = strong(body(state));
      require_alike(types, types_of(state), kCarriedChange);
    }
    return state;
  }
  const lazy::Traced test = lazy::trace(goes_on, state, Sight::Types);
  const lazy::Traced step = lazy::trace(body, state, Sight::Types);
  require_alike(types, step.results, kCarriedChange);
  return lazy::enqueue_list(
      {.name = "while_loop", .role = lazy::Role::Loop, .bodies = {test.function, step.function}, .results = types},
      lazy::joined(lazy::joined(state, test.captured), step.captured), nullptr);
}

}  // namespace fusile
