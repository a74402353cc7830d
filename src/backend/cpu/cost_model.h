// Estimates how long a kernel takes: its launch, the bytes that it moves and the instructions that it issues,
// recomputation included. The three are added, not overlapped, so that a saving in any of them counts.
#pragma once

#include "nest/scheduler.h"

namespace fusile::cpu {

class CostModel final : public Scheduler {
 public:
  [[nodiscard]] std::variant<Estimate, Refusal> estimate(std::span<const Nest> nests, TensorTable tensors,
                                                         const Setting& setting) override;
  [[nodiscard]] double price_of_relayed_element(const Target& target) const override;
};

}  // namespace fusile::cpu
