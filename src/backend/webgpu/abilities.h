#pragma once

#include "target/target.h"

namespace fusile::webgpu {

/// Of every workgroup: the most that all adapters allow. copy.wgsl spells it out.
inline constexpr int kThreads = 256;
/// Of the workgroup's memory, what is left to a kernel's reductions beside its transforms.
inline constexpr int kReductionBytes = 4096;

/// What generated code depends on. The defaults are those that WebGPU promises.
struct Abilities {
  int bindings = 8;
  int workgroup_bytes = 16384;
  bool has_float16 = false;
  bool has_float64 = false;
  /// No subgroup has fewer threads. It is 1 where there are none.
  int subgroup = 1;
  /// It shares the host's memory.
  bool is_integrated = false;
  /// Mesa's lavapipe, which divides exactly, but ends a thread's loops after 65,535 trips in all.
  bool is_software = false;
};

Target target_of(const Abilities& abilities, const std::string& adapter);

}  // namespace fusile::webgpu
