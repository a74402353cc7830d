// NumPy's .npy files, as numpy.lib.format describes them.
#pragma once

#include <string>
#include <string_view>

#include "fusile/array.h"

namespace fusile::cli {

bool is_npy(std::string_view bytes);

/// Takes either byte order and either element order.
Array decode_npy(std::string_view bytes);
std::string encode_npy(const Array& array);

}  // namespace fusile::cli
