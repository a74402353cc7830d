#include "backend/cuda/gpu.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "backend/cuda/schedule.h"

namespace fusile::cuda {
namespace {

// Ampere brought bfloat16 and the m16n8k16 shape of mma.sync.
constexpr int kOldestCapability = 80;
constexpr int kHopper = 90;

// What the shortest kernel adds to a graph.
constexpr double kLaunchUs = 2;
// Of the memory's peak rate, what a streaming kernel reaches; and how much faster the L2 cache is.
constexpr double kReachedShareOfMemory = 0.9;
constexpr double kCacheSpeedup = 2;
// A multiprocessor issues four warp instructions in a cycle. In a float32 product about half of them multiply and add.
constexpr double kInstructionsPerCycle = 4;
constexpr double kProductFlopsPerCycle = 128;
// What the tensor cores sustain, through mma.sync and through wgmma.
constexpr double kHalfFlopsPerCycle = 1200;
constexpr double kHopperHalfFlopsPerCycle = 2900;

// With more rows, the multiply-adds take longer than reading 16-bit weights.
constexpr int kMatvecRows = 4;
// About what the registers of a multiprocessor hold.
constexpr i64 kLongestRow = 32768;
// The keys and their positions then take 36 or 54 KiB of shared memory.
constexpr i64 kLongestSort = 4096;

// The largest cluster that every GPU with clusters runs.
constexpr int kClusterBlocks = 8;

// What a block may have on sm_80 and sm_87, and on the small chips from sm_86 on, which is the least.
constexpr i64 kSharedBytesOfAmpere = 163 << 10;
constexpr i64 kLeastSharedBytes = 99 << 10;

i64 shared_bytes_of(const Gpu& gpu) {
  const int capability = gpu.imitated_capability.value_or(gpu.capability);
  if (capability == gpu.capability || capability >= kHopper) return gpu.shared_bytes_per_block;
  return std::min(gpu.shared_bytes_per_block,
                  capability == kOldestCapability || capability == 87 ? kSharedBytesOfAmpere : kLeastSharedBytes);
}

std::optional<int> imitated_capability(int own) {
  const char* wanted = std::getenv("FUSILE_CUDA_ARCH");  // NOLINT(concurrency-mt-unsafe)
  if (wanted == nullptr || *wanted == '\0') return std::nullopt;
  for (int capability = kOldestCapability; capability <= own; ++capability) {
    if (wanted == fmt::format("sm_{}", capability)) return capability;
  }
  fail(R"(FUSILE_CUDA_ARCH is "{}", but must lie between sm_{} and this GPU's sm_{})", wanted, kOldestCapability, own);
}

}  // namespace

std::string Gpu::architecture() const {
  if (ptx_capability) return fmt::format("compute_{}", *ptx_capability);
  // Hopper's own instructions exist only in the target that no later GPU runs.
  return fmt::format("sm_{}{}", capability, capability == kHopper ? "a" : "");
}

int count_gpus() {
  int count = 0;
  driver().check(driver().device_count(&count), "count the devices");
  return count;
}

Gpu query_gpu(int ordinal) {
  if (const int count = count_gpus(); ordinal < 0 || ordinal >= count) {
    fail("there is no device cuda:{}: this machine has {} CUDA device{}", ordinal, count, count == 1 ? "" : "s");
  }
  const Driver& api = driver();
  Gpu gpu{.ordinal = ordinal};
  api.check(api.device(&gpu.handle, ordinal), "find the device");
  const auto attribute = [&](DeviceAttribute which) {
    int value = 0;
    api.check(api.device_attribute(&value, which, gpu.handle), "query the device");
    return value;
  };
  std::array<char, 256> name{};
  api.check(api.device_name(name.data(), name.size() - 1, gpu.handle), "query the device");
  std::size_t memory_bytes = 0;
  api.check(api.device_memory(&memory_bytes, gpu.handle), "query the device");

  gpu.name = name.data();
  gpu.capability = (10 * attribute(DeviceAttribute::CapabilityMajor)) + attribute(DeviceAttribute::CapabilityMinor);
  gpu.imitated_capability = imitated_capability(gpu.capability);
  gpu.multiprocessors = attribute(DeviceAttribute::Multiprocessors);
  gpu.memory_bytes = static_cast<i64>(memory_bytes);
  gpu.l2_bytes = attribute(DeviceAttribute::L2Bytes);
  gpu.shared_bytes_per_block = attribute(DeviceAttribute::SharedBytesPerBlock);
  gpu.cycles_per_us = attribute(DeviceAttribute::ClockKilohertz) / 1e3;
  // The memory transfers on both edges of its clock.
  gpu.memory_bytes_per_us =
      2 * (attribute(DeviceAttribute::MemoryClockKilohertz) / 1e3) * (attribute(DeviceAttribute::MemoryBusBits) / 8.0);
  return gpu;
}

Gpu as_compiled_for(Gpu gpu, std::span<const int> known, const std::string& compiler_version) {
  if (gpu.capability < kOldestCapability || std::ranges::count(known, gpu.capability) > 0) return gpu;
  for (const int older : known) {
    if (older >= gpu.ptx_capability.value_or(kOldestCapability) && older < gpu.capability) gpu.ptx_capability = older;
  }
  if (!gpu.ptx_capability) {
    fail("NVRTC {} cannot compile for {} (sm_{}): install a newer one", compiler_version, gpu.name, gpu.capability);
  }
  return gpu;
}

Target target_of(const Gpu& gpu, const std::string& compiler_version) {
  if (gpu.capability < kOldestCapability) {
    fail("{} has compute capability {}.{}, but Fusile needs 8.0 (Ampere) or later", gpu.name, gpu.capability / 10,
         gpu.capability % 10);
  }
  const double memory_rate = kReachedShareOfMemory * gpu.memory_bytes_per_us;
  const int capability =
      std::min(gpu.imitated_capability.value_or(gpu.capability), gpu.ptx_capability.value_or(gpu.capability));
  // No later GPU has wgmma.
  const bool is_hopper = capability == kHopper && gpu.capability == kHopper;
  return {
      // The ordinal is there because a loaded module belongs to one device.
      .id = fmt::format("cuda:{} {} as {} x{} nvrtc-{}", gpu.ordinal, gpu.architecture(), capability,
                        gpu.multiprocessors, compiler_version),
      .is_gpu = true,
      .workers = gpu.multiprocessors,
      .lanes = kWarpThreads,
      .local_bytes = shared_bytes_of(gpu),
      .cached_tensor_bytes = gpu.l2_bytes / 4,
      .launch_us = kLaunchUs,
      .memory_bytes_per_us = memory_rate,
      .cache_bytes_per_us = kCacheSpeedup * memory_rate,
      .instructions_per_us = kInstructionsPerCycle * gpu.cycles_per_us,
      .flops_per_us = kProductFlopsPerCycle * gpu.cycles_per_us,
      .half_flops_per_us = (is_hopper ? kHopperHalfFlopsPerCycle : kHalfFlopsPerCycle) * gpu.cycles_per_us,
      .tf32_flops_per_us = (is_hopper ? kHopperHalfFlopsPerCycle : kHalfFlopsPerCycle) / 2 * gpu.cycles_per_us,
      .byte_flops_per_us = 2 * kHalfFlopsPerCycle * gpu.cycles_per_us,
      .tile_rows = kUsualTileSide,
      .tile_columns = kUsualTileSide,
      .packing = Packing::Columns,
      .matvec_rows = kMatvecRows,
      .longest_row = kLongestRow,
      .longest_sort = kLongestSort,
      .segment_columns = kBlockThreads,
      .has_dependent_launch = capability >= kHopper,
      .cluster_workers = capability >= kHopper ? kClusterBlocks : 1,
      .has_tma_and_wgmma = is_hopper,
      .max_contractions_per_nest = kMaxProductsPerTile,
  };
}

}  // namespace fusile::cuda
