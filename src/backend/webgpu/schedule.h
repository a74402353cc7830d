// The schedules: each lays some of a nest's stores, and all that they need, onto a range of a dispatch's workgroups.
#pragma once

#include <map>
#include <span>
#include <string>

#include "backend/gpu/walk.h"
#include "backend/webgpu/dialect.h"
#include "backend/webgpu/machine.h"
#include "nest/shapes/softmax_chain.h"
#include "nest/shapes/streamed_chain.h"

namespace fusile::webgpu {

/// The index of a loop around a product's own. It takes the id of the workgroup, once the tile has been placed.
inline constexpr int kChunk = Block;

/// The type in which a workgroup's memory holds a value. NVIDIA's driver loses bools there.
inline DType shared_type(DType dtype) { return dtype == DType::Bool ? DType::UInt32 : dtype; }

/// Opens `for (…) {` over `first`, `first + stride`, … below `extent`, and returns the counter as the index `id`.
Expr open_loop(Scope& scope, int id, const std::string& stem, const Expr& first, const Expr& extent, int stride = 1);

/// Writes `body` under the condition that each position is below its extent, as far as that is in doubt.
void write_within(Scope& scope, std::initializer_list<std::pair<Expr, Expr>> positions,
                  const std::function<void(Scope&)>& body);

/// The work of writing every store of a nest.
Work all_stores(const Nest& nest);

/// A thread for each point of the stores' common axes, or for four. Loop terms are serial.
Part schedule_map(const Task& task, std::span<const int> stores);

/// A team of threads for each row, which goes through the stages that the stores need, and then writes them.
Part schedule_reduce(const Task& task, std::span<const int> stores);
/// The same for each element of the products of `stage`, in a nest that `is_matvec`.
Part schedule_matvec(const Task& task, const Stage& stage, std::span<const int> stores);
/// And for each row of a nest with Fourier transforms.
Part schedule_transforms(const Task& task);

Part schedule_scan(const Task& task);
Part schedule_sort(const Task& task);

/// A workgroup for each tile of the products, which have the same axes. The stores have all of those, and maybe more.
Part schedule_contract(const Task& task, std::span<const TermId> products, std::span<const int> stores);

/// False if a reduction goes along the sparse rows.
bool has_tiles_of_segments(const Nest& nest);
/// A workgroup for each such tile.
Part schedule_segments(const Task& task);

/// A workgroup for each tile of rows.
Part schedule_attention(const Task& task, const SoftmaxChain& chain);
Part schedule_streamed_chain(const Task& task, const StreamedChain& chain);
Part schedule_narrow_chain(const Task& task);

}  // namespace fusile::webgpu
