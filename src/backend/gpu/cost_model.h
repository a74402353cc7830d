// Estimates how long a kernel takes: its launch, the bytes that it moves and the instructions that it issues,
// recomputation included. The three are added, not overlapped, so that a saving in any of them counts.
#pragma once

#include <memory>

#include "backend/gpu/machine.h"
#include "nest/scheduler.h"

namespace fusile {

class GpuCostModel final : public Scheduler {
 public:
  explicit GpuCostModel(std::unique_ptr<const Machine> machine) : machine_(std::move(machine)) {}

  [[nodiscard]] std::variant<Estimate, Refusal> estimate(std::span<const Nest> nests, TensorTable tensors,
                                                         const Setting& setting) override;

 private:
  std::unique_ptr<const Machine> machine_;
};

}  // namespace fusile
