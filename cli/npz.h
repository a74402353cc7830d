// NumPy's .npz files: ZIP archives of .npy files.
#pragma once

#include <string>
#include <string_view>

#include "fusile/array.h"

namespace fusile::cli {

NamedArrays decode_npz(std::string_view bytes);

/// Without compression. Equal arrays make equal files.
std::string encode_npz(const NamedArrays& arrays);

}  // namespace fusile::cli
