#include "backend/cpu/host.h"

#include <llvm-c/TargetMachine.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "backend/cpu/codegen/llvm_handle.h"

namespace fusile::cpu {
namespace {

constexpr i64 kAssumedL2Bytes = 512 << 10;

/// Turns off the features whose names hold a word of FUSILE_CPU_WITHOUT, so that tests reach the code for other
/// processors.
std::string without_unwanted(std::string features) {
  const char* const unwanted = std::getenv("FUSILE_CPU_WITHOUT");  // NOLINT(concurrency-mt-unsafe)
  std::istringstream words(unwanted != nullptr ? unwanted : "");
  for (std::string word; words >> word;) {
    for (auto at = features.find(word); at != std::string::npos; at = features.find(word, at + 1)) {
      features[features.rfind(',', at) + 1] = '-';
    }
  }
  return features;
}

Host detect_host() {
  Host host{.triple = take_message(LLVMGetDefaultTargetTriple()),
            .processor = take_message(LLVMGetHostCPUName()),
            .features = without_unwanted(take_message(LLVMGetHostCPUFeatures()))};
  const auto has = [&](std::string_view feature) {
    return (host.features + ",").find(fmt::format("+{},", feature)) != std::string::npos;
  };
  // The tile's rows each need a general register for their pointer, and vector registers for their sums.
  std::string_view vectors = "128-bit vectors";
  if (has("avx512f") && has("avx512bw") && has("avx512vl")) {
    vectors = "AVX-512";
    host.vector_bytes = 64;
    host.has_mask_registers = true;
    host.tile_rows = 6;
    host.tile_panels = 2;
    host.short_dot_product = "llvm.x86.avx512.pmaddw.d.512";
    host.byte_pair_product = "llvm.x86.avx512.pmaddubs.w.512";
    if (has("avx512vnni")) host.byte_dot_product = "llvm.x86.avx512.vpdpbusd.512";
  } else if (has("avx2") && has("fma")) {
    vectors = "AVX2";
    host.vector_bytes = 32;
    host.tile_rows = 6;
    host.short_dot_product = "llvm.x86.avx2.pmadd.wd";
    host.byte_pair_product = "llvm.x86.avx2.pmadd.ub.sw";
    if (has("avxvnni")) host.byte_dot_product = "llvm.x86.avx512.vpdpbusd.256";
  } else if (host.triple.starts_with("aarch64")) {
    vectors = "NEON";
    host.tile_rows = 10;
  }
  const i64 reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  host.l2_bytes = reported > 0 ? reported : kAssumedL2Bytes;
  host.description = fmt::format("{}, {}", host.processor, vectors);
  return host;
}

}  // namespace

const Host& host() {
  static const Host detected = detect_host();
  return detected;
}

Target host_target(int threads) {
  // Round figures for a server core at 3 GHz. Only their ratios steer the planner.
  constexpr double kCyclesPerUs = 3000;
  constexpr double kMemoryBytesPerUsPerCore = 15'000;
  constexpr double kMemoryBytesPerUsOfLoneCore = 25'000;
  constexpr double kCacheBytesPerUsPerCore = 40'000;
  constexpr int kCoresThatSaturateMemory = 8;
  const Host& cpu = host();
  const int lanes = cpu.vector_lanes(DType::Float32);
  return {.id = fmt::format("{} {} {}", cpu.triple, cpu.processor, cpu.features),
          .workers = threads,
          .lanes = lanes,
          .local_bytes = cpu.l2_bytes,
          .cached_tensor_bytes = 8 << 20,
          .launch_us = 2,
          .memory_bytes_per_us = std::max(kMemoryBytesPerUsOfLoneCore,
                                          kMemoryBytesPerUsPerCore * std::min(threads, kCoresThatSaturateMemory)),
          .cache_bytes_per_us = kCacheBytesPerUsPerCore * threads,
          .instructions_per_us = 2.5 * kCyclesPerUs,
          .flops_per_us = 4 * lanes * kCyclesPerUs,
          .byte_flops_per_us = (cpu.byte_dot_product.empty() ? 5 : 16) * lanes * kCyclesPerUs,
          .mixes_byte_signs = true,
          .tile_rows = cpu.tile_rows,
          .tile_columns = cpu.panel_width(DType::Float32),
          .has_winograd = true,
          .max_contractions_per_nest = kMaxProducts};
}

}  // namespace fusile::cpu
