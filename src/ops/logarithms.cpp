#include "ops/logarithms.h"

#include <bit>
#include <cmath>
#include <limits>

#include "ops/complex.h"
#include "ops/elementwise.h"

namespace fusile::ops {

Value logarithm(Value x, int base) {
  const double factor = 1 / std::log(base);
  if (is_complex(x.dtype())) return join_parts(each_part(parts_of(log(x)), [&](Value part) { return part * factor; }));
  const Value wide = widen(x);
  // The power must have a normal reciprocal, by which a GPU may divide.
  const double least =
      wide.dtype() == DType::Float64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  const auto limit = static_cast<unsigned>(-std::log2(least) / std::log2(base));
  const Value whole = clip(unary(Op::Round, log(wide) * factor), -1.0 * limit, limit);
  const Value power = power_by_squaring(scalar_like(wide, base), cast(abs(whole), DType::Int32), std::bit_width(limit));
  const Value rest = where(less(whole, 0), wide * power, wide / power);
  return cast(whole + (log(rest) * factor), x.dtype());
}

Value log_add_exp(Value a, Value b) {
  // Unlike `maximum` and `abs`, selects leave all derivatives right where the two are equal.
  const Value is_first = greater(a, b);
  const Value larger = widen(where(is_first, a, b));
  // Equal infinities have no difference.
  const Value gap = where(equal(a, b) & is_infinite(larger), 0, widen(a) - widen(b));
  return cast(larger + unary(Op::Log1p, exp(where(is_first, -gap, gap))), a.dtype());
}

}  // namespace fusile::ops
