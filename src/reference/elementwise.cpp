#include "reference/elementwise.h"

#include "reference/arithmetic.h"
#include "support/dtype.h"

namespace fusile::reference {
namespace {

Tensor select(const Tensor& condition, const Tensor& if_true, Tensor if_false) {
  const std::vector<i64>& chosen = condition.as<i64>();
  std::visit(
      [&]<typename T>(std::vector<T>& values) {
        const std::vector<T>& others = if_true.as<T>();
        for (std::size_t i = 0; i < values.size(); ++i) {
          if (chosen[i] != 0) values[i] = others[i];
        }
      },
      if_false.elements);
  return if_false;
}

Tensor cast(Tensor source, DType to) {
  Tensor result(to, source.shape);
  if (is_float(source.dtype) == is_float(to)) {
    result.elements = std::move(source.elements);
  } else if (is_float(to)) {
    std::ranges::transform(source.as<i64>(), result.as<double>().begin(),
                           [&](i64 value) { return integer_to_float(value, source.dtype, to); });
  } else {
    // Digits that the source's type does not have must not decide on which side of a whole number a value falls.
    source.round_to_type();
    std::ranges::transform(source.as<double>(), result.as<i64>().begin(), [&](double value) {
      return to == DType::Bool ? static_cast<i64>(value != 0) : float_to_integer(value, to);
    });
  }
  result.round_to_type();
  return result;
}

Tensor bitcast(const Tensor& source, DType to) {
  const Array stored = source.to_array();
  return Tensor(Array::borrow(stored.data(), to, stored.shape()));
}

}  // namespace

Tensor elementwise(Op op, Operands operands, DType dtype) {
  if (op == Op::Select) return select(*operands[0], *operands[1], *operands[2]);
  const Tensor& first = *operands.front();
  if (op == Op::Copy) return first;
  if (op == Op::Cast) return cast(first, dtype);
  if (op == Op::Bitcast) return bitcast(first, dtype);

  Tensor result(dtype, first.shape);
  std::visit(
      [&]<typename In, typename Out>(const std::vector<In>& left, std::vector<Out>& values) {
        const std::vector<In>& right = operands.back()->as<In>();
        for (std::size_t i = 0; i < values.size(); ++i) {
          values[i] = static_cast<Out>(apply(op, first.dtype, left[i], right[i]));
        }
      },
      first.elements, result.elements);
  return result;
}

}  // namespace fusile::reference
