#include "support/difference.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/arithmetic.h"
#include "support/dtype.h"
#include "support/scalar.h"

namespace fusile {

double relative_error(const Array& value, const Array& reference, const std::function<i64(i64)>& position) {
  const auto as_double = [](Scalar scalar) {
    return std::visit([](auto x) { return static_cast<double>(x); }, scalar);
  };
  long double error = 0;  // Wide enough to square any double.
  long double norm = 0;
  for (i64 offset = 0; offset < reference.size(); ++offset) {
    const Scalar got = read_element(value, offset);
    const Scalar wanted = read_element(reference, position ? position(offset) : offset);
    const long double a = as_double(got);
    const long double b = as_double(wanted);
    if (std::isfinite(b)) norm += b * b;
    if (got == wanted || (std::isnan(a) && std::isnan(b))) continue;
    if (!std::isfinite(a) || !std::isfinite(b)) return std::numeric_limits<double>::infinity();
    error += std::max((a - b) * (a - b), is_float(value.dtype()) ? 0.0L : 1.0L);
  }
  return static_cast<double>(std::sqrt(norm > 0 ? error / norm : error));
}

}  // namespace fusile
