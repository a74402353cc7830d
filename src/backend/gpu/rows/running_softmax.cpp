#include "backend/gpu/rows/running_softmax.h"

#include <limits>

#include "backend/gpu/loops.h"

namespace fusile {
namespace {

constexpr DType kFloat = DType::Float32;

std::string float_variable(const Scope& scope, const std::string& stem, double value) {
  std::string name = scope.code().fresh(stem);
  scope.code().line("{} = {};", scope.dialect().variable(kFloat, name), scope.dialect().literal(kFloat, value));
  return name;
}

std::string fast_exp_of_difference(const Scope& scope, const std::string& x, const std::string& shift) {
  return fmt::format("{}({})", scope.dialect().helper("fast_exp", kFloat), scope.apply(Op::Sub, kFloat, {x, shift}));
}

}  // namespace

RunningSoftmax::RunningSoftmax(const Scope& scope, bool has_sum_below)
    : max_(float_variable(scope, "running_max", -std::numeric_limits<double>::infinity())),
      sum_(float_variable(scope, "running_sum", 0)),
      below_(has_sum_below ? float_variable(scope, "running_below", 0) : "") {}

/// What the sum is relative to. It is never infinite, so that only the final shift can make a NaN of an infinity.
std::string RunningSoftmax::base(const Scope& scope) const {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const std::string above = scope.apply(Op::Max, kFloat, {max_, scope.dialect().literal(kFloat, -kLargest)});
  return scope.declare(kFloat, "base",
                       scope.apply(Op::Min, kFloat, {above, scope.dialect().literal(kFloat, kLargest)}));
}

void RunningSoftmax::add(const Scope& scope, const std::string& elements, int width) const {
  Code& code = scope.code();
  const std::string element = elements + "[lane]";
  const auto update = [&](const std::string& variable, Op op, const std::string& value) {
    return fmt::format("{} = {};", variable, scope.apply(op, kFloat, {variable, value}));
  };
  const std::string earlier = base(scope);
  write_unrolled(scope, "lane", width, [&] { code.append(update(max_, Op::Max, element)); });
  const std::string later = base(scope);
  const std::string scale = scope.declare(kFloat, "scale", fast_exp_of_difference(scope, earlier, later));
  if (!below_.empty()) {
    code.line("if ({}) {{ {} = {}; }}", scope.apply(Op::Less, kFloat, {earlier, later}), below_,
              scope.apply(Op::Mul, kFloat, {sum_, scale}));
  }
  const std::string more = float_variable(scope, "more", -0.0);
  const std::string more_below = below_.empty() ? "" : float_variable(scope, "more_below", 0);
  write_unrolled(scope, "lane", width, [&] {
    const std::string weight = scope.declare(kFloat, "weight", fast_exp_of_difference(scope, element, later));
    code.append(update(more, Op::Add, weight));
    if (below_.empty()) return;
    code.line("if ({}) {{ {} }}", scope.apply(Op::Less, kFloat, {element, later}), update(more_below, Op::Add, weight));
  });
  if (!below_.empty()) code.append(update(below_, Op::Add, more_below));
  code.line("{0} = {1}({0}, {2}, {3});", sum_, scope.dialect().helper("fma", kFloat), scale, more);
}

std::string RunningSoftmax::sum(const Scope& scope, const std::string& shift) const {
  const std::string factor = scope.apply(Op::Exp, kFloat, {scope.apply(Op::Sub, kFloat, {base(scope), shift})});
  return scope.declare(kFloat, "shifted", scope.apply(Op::Mul, kFloat, {sum_, factor}));
}

std::string RunningSoftmax::sum_below(const Scope& scope, const std::string& row_max) const {
  const std::string whole = sum(scope, row_max);
  return scope.dialect().select(scope.apply(Op::Less, kFloat, {base(scope), row_max}), whole, below_);
}

}  // namespace fusile
