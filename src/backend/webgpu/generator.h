// Turns a kernel into WGSL. It needs no device.
#pragma once

#include <string>
#include <vector>

#include "backend/webgpu/abilities.h"
#include "nest/kernel.h"

namespace fusile::webgpu {

/// A fault takes so many words: whether it is set, and the two halves of its index.
inline constexpr int kFaultWords = 3;
/// The first fault says that the driver ended a loop early.
inline constexpr int kFirstIndexFault = 1;

/// Its bindings are a uniform, the buffers, and then the faults. The uniform holds `Kernel::sizes` as int64s, and then
/// int32s: where each buffer starts in its binding, in elements, the number of each fault, and a zero.
struct Shader {
  std::string name;
  std::string source;
  Expr workgroups;
  /// Positions in `Kernel::buffers`.
  std::vector<int> buffers;
  std::vector<int> faults;
  bool binds_faults = false;
};

struct GeneratedKernel {
  /// One, unless its nests together need more bindings or more memory than a shader has.
  std::vector<Shader> shaders;
  std::string description;
  /// `Kernel::schedule` may be any number below this.
  int schedules = 1;
};

GeneratedKernel generate(const Kernel& kernel, const Target& target, const Abilities& abilities);

}  // namespace fusile::webgpu
