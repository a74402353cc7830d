// WebGPU, as the schedules see it.
#pragma once

#include "backend/gpu/machine.h"
#include "backend/webgpu/abilities.h"

namespace fusile::webgpu {

class WebGpuMachine final : public Machine {
 public:
  explicit WebGpuMachine(const Abilities& abilities) : abilities_(abilities) {}

  [[nodiscard]] const Abilities& abilities() const { return abilities_; }

  [[nodiscard]] const Dialect& dialect() const override;
  [[nodiscard]] MachineLimits limits() const override;

  // Rows.
  [[nodiscard]] const Butterflies& butterflies() const override;

  // Products.
  [[nodiscard]] const ProductIntrinsics& product_intrinsics() const override;

  // Chains.
  [[nodiscard]] std::vector<ChainTiling> chain_tilings(const Task& task, const Chain& chain) const override;

 private:
  Abilities abilities_;
};

inline const Abilities& abilities_of(const Task& task) {
  return dynamic_cast<const WebGpuMachine&>(task.machine).abilities();
}

}  // namespace fusile::webgpu
