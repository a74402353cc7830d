// The schedules: each lays some of a nest's stores, and all that they need, onto a range of a launch's blocks.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/cuda/dialect.h"
#include "backend/cuda/generator.h"
#include "backend/gpu/scope.h"
#include "backend/gpu/task.h"

namespace fusile::cuda {

// As in device/block.cuh.
inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 256;

/// The results of so many products fit in shared memory together, in tiles of the usual side.
inline constexpr int kMaxProductsPerTile = 4;
inline constexpr int kUsualTileSide = 64;

struct Task : NestTask {
  /// Of the whole kernel. A schedule appends those that it needs.
  std::vector<TensorMap>& tensor_maps;
  /// The blocks in a cluster, if the parts of the kernel have to agree on it.
  std::optional<int> cluster;
};

inline std::string tensor_map_name(std::size_t position) { return "map" + std::to_string(position); }

/// The code of a range of blocks. It finds its place in `block`, which counts from zero, and in `thread`.
struct Part {
  PartKind kind = PartKind::Map;
  Expr blocks;
  int shared_bytes = 0;
  /// Whether the code calls `await_inputs` itself, after it has begun to fetch read-only buffers.
  bool awaits_inputs = false;
  /// If another part needs more, the further ones end at once.
  int threads = kBlockThreads;
  /// The blocks of a thread block cluster.
  int cluster = 1;
  /// How many blocks the registers of a multiprocessor must suffice for; 0 leaves that to the compiler.
  int resident_blocks = 0;
  /// How many ways there are to write it, of which `Kernel::schedule` chooses one.
  int schedules = 1;
  /// The device files that it needs besides block.cuh.
  std::vector<std::string> headers;
  Code code;
};

using PartScope = TopScope<Part, dialect>;

/// A thread for each point of the stores' common axes, or for each vector of points. Loop terms are serial.
Part schedule_map(const Task& task, std::span<const int> stores);

/// A team of threads for each row, which goes through the Reduce stages that the stores need, and then writes them.
Part schedule_reduce(const Task& task, std::span<const int> stores);

/// GEMV: a block for some columns of the products of `stage`, in a nest that `is_matvec`.
Part schedule_matvec(const Task& task, const Stage& stage, std::span<const int> stores);

/// A thread, a warp or a block for each row of a nest that scans.
Part schedule_scan(const Task& task);

/// A team of threads for each row of a nest with Fourier transforms, which goes through all of its stages.
Part schedule_transforms(const Task& task);

/// A block for each row, or for a few short ones, of a nest that sorts.
Part schedule_sort(const Task& task);

/// A block for each share of the entries, in a nest with a Segment term.
Part schedule_segments(const Task& task);

/// GEMM: a block for each tile of the products of `stage`. The stores have all of their axes, and maybe more.
Part schedule_contract(const Task& task, const Stage& stage, std::span<const int> stores);
/// The same with wgmma, if the GPU has it and the operands are 16-bit floats.
std::optional<Part> schedule_pipeline(const Task& task, const Stage& stage, std::span<const int> stores);

}  // namespace fusile::cuda
