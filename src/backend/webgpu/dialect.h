#pragma once

#include "backend/gpu/dialect.h"

namespace fusile::webgpu {

/// The lanes of a vector access.
inline constexpr int kQuad = 4;

/// WGSL, with wgpu's 64-bit types. device/scalar.wgsl says how narrow types are held.
const Dialect& dialect();

std::string cast(const std::string& value, DType from, DType to);
/// Between types of one width.
std::string bitcast(const std::string& value, DType from, DType to);

/// Of four lanes.
std::string vector_type(DType dtype);

}  // namespace fusile::webgpu
