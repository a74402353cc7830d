#include "backend/gpu/rows/running_softmax.h"

#include "backend/gpu/loops.h"
#include "backend/gpu/shift.h"

namespace fusile {

RunningSoftmax::RunningSoftmax(const Scope& scope, OnlineMax online, std::map<TermId, std::string> variables, int width)
    : online_(std::move(online)),
      variables_(std::move(variables)),
      dtype_(scope.nest().terms[online_.max].dtype),
      width_(width),
      elements_{scope.declare_variable({dtype_, width}, "elements"), dtype_} {}

std::string RunningSoftmax::weight(const Scope& scope, const std::string& x, const std::string& shift) const {
  const std::string gap = scope.apply(Op::Sub, dtype_, {x, shift});
  return dtype_ == DType::Float32 ? fmt::format("{}({})", scope.dialect().helper("fast_exp", dtype_), gap)
                                  : scope.apply(Op::Exp, dtype_, {gap});
}

std::string RunningSoftmax::zero(const Scope& scope, const std::string& stem) const {
  std::string name = scope.code().fresh(stem);
  scope.code().line("{} = {};", scope.dialect().variable(dtype_, name), scope.dialect().literal(dtype_, -0.0));
  return name;
}

std::string RunningSoftmax::update(const Scope& scope, const std::string& variable, Op op,
                                   const std::string& value) const {
  return fmt::format("{} = {};", variable, scope.apply(op, dtype_, {variable, value}));
}

/// Once the max rises, all that came before is below it.
void RunningSoftmax::take_row_sum_if_risen(const Scope& scope, const std::string& earlier, const std::string& later,
                                           const std::string& scale) const {
  if (online_.sum_below == kNoTerm) return;
  scope.code().line("if ({}) {{ {} = {}; }}", scope.apply(Op::Less, dtype_, {earlier, later}),
                    variables_.at(online_.sum_below),
                    scope.apply(Op::Mul, dtype_, {variables_.at(online_.row_sum), scale}));
}

void RunningSoftmax::add(const Scope& scope, const std::function<void(const Work&)>& write_step) const {
  Code& code = scope.code();
  const std::string element = elements_.name + "[lane]";
  const std::string earlier = declare_shift(scope, dtype_, max());
  write_unrolled(scope, "lane", width_, [&] { code.append(update(scope, max(), Op::Max, element)); });
  const std::string later = declare_shift(scope, dtype_, max());
  const std::string scale = scope.declare(dtype_, "scale", weight(scope, earlier, later));
  take_row_sum_if_risen(scope, earlier, later, scale);

  const std::string weights = scope.declare_variable({dtype_, width_}, "weights");
  const std::string below = online_.sum_below == kNoTerm ? "" : zero(scope, "more_below");
  write_unrolled(scope, "lane", width_, [&] {
    code.line("{}[lane] = {};", weights, weight(scope, element, later));
    if (below.empty()) return;
    code.line("if ({}) {{ {} }}", scope.apply(Op::Less, dtype_, {element, later}),
              update(scope, below, Op::Add, weights + "[lane]"));
  });
  if (!below.empty()) code.append(update(scope, variables_.at(online_.sum_below), Op::Add, below));

  Work work{.inputs = {{online_.x, elements_}, {online_.weights, {weights, dtype_}}}};
  for (const TermId sum : online_.sums) work.reductions.push_back({sum, zero(scope, "more")});
  write_step(work);
  for (const Scope::Accumulator& more : work.reductions) {
    code.line("{0} = {1}({0}, {2}, {3});", variables_.at(more.term), scope.dialect().helper("fma", dtype_), scale,
              more.value);
  }
}

void RunningSoftmax::follow_row(const Scope& scope, const std::function<void()>& join_max) const {
  const std::string own_max = scope.declare(dtype_, "own_max", max());
  join_max();
  const std::string own_base = declare_shift(scope, dtype_, own_max);
  const std::string scale =
      scope.declare(dtype_, "scale", weight(scope, own_base, declare_shift(scope, dtype_, max())));
  take_row_sum_if_risen(scope, own_max, max(), scale);
  for (const TermId sum : online_.sums) scope.code().append(update(scope, variables_.at(sum), Op::Mul, scale));
}

}  // namespace fusile
