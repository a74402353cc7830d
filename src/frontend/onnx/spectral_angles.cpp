#include "frontend/onnx/spectral_angles.h"

#include <algorithm>
#include <optional>

#include "ops/elementwise.h"

namespace fusile::onnx {
namespace {

using namespace ops;

/// Whether `x` is computed from the bins of a transform, one at a time, within a few steps.
bool is_of_spectrum(Value x) {
  constexpr std::size_t kMostNodes = 64;
  if (!is_float(x.dtype())) return false;
  std::vector<NodeId> found{x.id};
  for (std::size_t next = 0; next < std::min(found.size(), kMostNodes); ++next) {
    const Node& node = (*x.graph)[found[next]];
    if (node.op == Op::Fft) return true;
    if (class_of(node.op) != OpClass::View && class_of(node.op) != OpClass::Elementwise && node.op != Op::Gather)
      continue;
    for (const NodeId operand : node.operands) {
      if (std::ranges::count(found, operand) == 0) found.push_back(operand);
    }
  }
  return false;
}

std::optional<Value> operand_of(std::optional<Value> x, Op op, int position) {
  if (!x || (*x->graph)[x->id].op != op) return std::nullopt;
  return Value{x->graph, (*x->graph)[x->id].operands[position]};
}

/// The dividend in `Atan(dividend / divisor) op turn`.
std::optional<Value> rise_of(Value angle, Op op) {
  return operand_of(operand_of(operand_of(angle, op, 0), Op::Atan, 0), Op::Div, 0);
}

}  // namespace

Value quotient(Value dividend, Value divisor) {
  if (!is_of_spectrum(divisor) || !is_of_spectrum(dividend)) return dividend / divisor;
  // A negative zero would turn the angle round, since the test of the divisor's sign does not see it.
  return dividend / where(equal(divisor, 0), cast(equal(dividend, 0), divisor.dtype()), divisor);
}

Value selection(Value condition, Value if_true, Value if_false) {
  const std::optional<Value> rise = operand_of(condition, Op::Less, 1);
  const auto is_rise = [&](std::optional<Value> x) { return x && x->id == rise->id; };
  if (rise && is_rise(rise_of(if_true, Op::Add)) && is_rise(rise_of(if_false, Op::Sub)) &&
      uniform_number(*operand_of(condition, Op::Less, 0)) == 0 && is_of_spectrum(*rise)) {
    condition = less_equal(0, *rise);
  }
  return elementwise(Op::Select, {condition, if_true, if_false});
}

}  // namespace fusile::onnx
