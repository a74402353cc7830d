#include "frontend/tensor/numbers.h"

#include <algorithm>

#include "frontend/tensor/queue.h"
#include "graph/checks.h"
#include "ops/indexing.h"
#include "ops/views.h"

namespace fusile::lazy {
namespace {

// A result that has wrapped is 2^64 or more from the true one, so a rough value tells the two apart.
constexpr double kLargestError = 0x1p62;
// Any integer but 0 overflows by this shift, and float32 holds the factor.
constexpr i64 kLongestShift = 64;

Tensor rough(const Tensor& x) { return astype(x, DType::Float32); }

/// Absent if `op` cannot overflow.
std::optional<Tensor> rough_result(Op op, const Tensors& in) {
  switch (op) {
    case Op::Neg: return -rough(in[0]);
    case Op::Abs: return abs(rough(in[0]));
    case Op::Add: return rough(in[0]) + rough(in[1]);
    case Op::Sub: return rough(in[0]) - rough(in[1]);
    case Op::Mul: return rough(in[0]) * rough(in[1]);
    case Op::Pow: return pow(rough(in[0]), rough(in[1]));
    case Op::ShiftLeft: return rough(in[0]) * pow(2, rough(minimum(in[1], kLongestShift)));
    default: return std::nullopt;
  }
}

}  // namespace

bool is_unknown_integer(const Tensor& x) {
  return x.impl()->is_weak && x.impl()->kind != Kind::Number && is_integer(x.dtype());
}

Tensor checked(const Tensor& x, const Tensor& holds, std::string_view claim) {
  const auto rule = [](const RuleCall& in) {
    const std::shared_ptr<const Origin> outer = in.graph.origin();
    const std::string words(in.operation.fixed.begin(), in.operation.fixed.end());
    in.graph.set_origin(std::make_shared<const Origin>(words, std::string(kCheck)));
    const Value same = take(expand_dims(in[0], {0}), in[1], 0);
    in.graph.set_origin(outer);
    return same;
  };
  return enqueue({.name = "check", .fixed = {claim.begin(), claim.end()}}, {x, astype(~holds, DType::Int32)}, rule,
                 x.impl()->is_weak);
}

Tensor narrowed(const Tensor& x, DType dtype) {
  const Tensor holds = dtype == DType::UInt64
                           ? x >= 0
                           : (x >= std::get<i64>(lowest_of(dtype))) & (x <= std::get<i64>(highest_of(dtype)));
  return astype(checked(x, holds, fmt::format("the number fits {}", name_of(dtype))), dtype);
}

Tensor as_on_the_host(Op op, const Tensors& operands, const Tensor& result) {
  if (!is_unknown_integer(result) || std::ranges::none_of(operands, is_unknown_integer)) return result;
  const Tensor& last = operands.back();
  const auto* known = last.impl()->kind == Kind::Number ? std::get_if<i64>(&last.impl()->number) : nullptr;
  const bool is_positive = known != nullptr && *known > 0;
  Tensor exact = result;
  if (!is_positive && (op == Op::Div || op == Op::Rem)) exact = checked(exact, last != 0, "the divisor is not 0");
  if (!is_positive && (op == Op::ShiftLeft || op == Op::ShiftRight)) {
    exact = checked(exact, last >= 0, "the shift is not negative");
  }
  const std::optional<Tensor> estimate = rough_result(op, operands);
  if (!estimate) return exact;
  return checked(exact, abs(rough(result) - *estimate) < kLargestError, "the number fits int64");
}

}  // namespace fusile::lazy
