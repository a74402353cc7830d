// The schedules: each lays some of a nest's stores, and all that they need, onto a range of a dispatch's workgroups.
#pragma once

#include <map>
#include <span>
#include <string>

#include "backend/gpu/walk.h"
#include "backend/webgpu/abilities.h"
#include "backend/webgpu/dialect.h"
#include "nest/shapes/softmax_chain.h"
#include "nest/shapes/streamed_chain.h"

namespace fusile::webgpu {

struct Task : NestTask {
  const Abilities& abilities;
};

/// The index of a loop around a product's own. It takes the id of the workgroup, once the tile has been placed.
inline constexpr int kChunk = Block;

/// An array in the workgroup's memory.
struct SharedArray {
  std::string element;
  i64 element_bytes = 0;
  i64 count = 0;
};

/// The type in which a workgroup's memory holds a value. NVIDIA's driver loses bools there.
inline DType shared_type(DType dtype) { return dtype == DType::Bool ? DType::UInt32 : dtype; }

/// By name. The parts of a shader share those of one name.
class SharedMemory {
 public:
  /// Returns the name.
  std::string reserve(const std::string& name, SharedArray array);
  void include(const SharedMemory& other);

  [[nodiscard]] const std::map<std::string, SharedArray>& arrays() const { return arrays_; }
  [[nodiscard]] i64 bytes() const;

 private:
  std::map<std::string, SharedArray> arrays_;
};

/// The code of a range of workgroups. It finds its place in `block`, which counts from zero, and in `thread`.
struct Part {
  PartKind kind = PartKind::Map;
  Expr blocks;
  int threads = kThreads;
  std::string description;
  /// How many ways there are to write it, of which `Kernel::schedule` chooses one.
  int schedules = 1;
  SharedMemory memory;
  Code code;
};

using PartScope = TopScope<Part, dialect>;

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

/// A workgroup for each tile of sparse rows. Nothing if there are none, or if a reduction goes along them.
std::optional<Part> schedule_segments(const Task& task);

/// A workgroup for each tile of rows.
Part schedule_attention(const Task& task, const SoftmaxChain& chain);
Part schedule_streamed_chain(const Task& task, const StreamedChain& chain);
Part schedule_narrow_chain(const Task& task);

}  // namespace fusile::webgpu
