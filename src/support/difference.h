#pragma once

#include <cstdint>
#include <functional>

#include "fusile/array.h"

namespace fusile {

/// ‖value − reference‖ / ‖reference‖; infinite where NaNs or infinities differ. If the two lie in different orders,
/// `position` says where `reference` holds each element of `value`.
double relative_error(const Array& value, const Array& reference,
                      const std::function<std::int64_t(std::int64_t)>& position = nullptr);

}  // namespace fusile
