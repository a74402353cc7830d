// The schedules: each lays some of a nest's stores, and all that they need, onto a range of a dispatch's workgroups.
#pragma once

#include <map>
#include <span>
#include <string>

#include "backend/gpu/loops.h"
#include "backend/gpu/walk.h"
#include "backend/webgpu/dialect.h"
#include "backend/webgpu/machine.h"

namespace fusile::webgpu {

/// The index of a loop around a product's own. It takes the id of the workgroup, once the tile has been placed.
inline constexpr int kChunk = Block;

/// The type in which a workgroup's memory holds a value. NVIDIA's driver loses bools there.
inline DType shared_type(DType dtype) { return dtype == DType::Bool ? DType::UInt32 : dtype; }

}  // namespace fusile::webgpu
