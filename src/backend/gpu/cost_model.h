// The time of a launch on a GPU. Its parts are those that `schedule_nest` will make; each demands instructions, cache
// traffic and waits (costs/demand.h), or the cycles that its family has ranked it by. These overlap with each other,
// and with the bytes that come from memory.
#pragma once

#include <memory>

#include "backend/gpu/costs/products.h"

namespace fusile {

class GpuCostModel final : public Scheduler {
 public:
  explicit GpuCostModel(std::unique_ptr<const Machine> machine) : machine_(std::move(machine)), gemms_(*machine_) {}

  [[nodiscard]] std::variant<Estimate, Refusal> estimate(std::span<const Nest> nests, TensorTable tensors,
                                                         const Setting& setting) override;

 private:
  using Parts = std::variant<std::vector<Demand>, Refusal>;

  Parts parts_of(const SizedNest& sized, TensorTable tensors, bool is_alone);
  Parts parts_as_scheduled(const SizedNest& sized, TensorTable tensors);
  std::vector<Demand> parts_by_stores(const SizedNest& sized, TensorTable tensors, bool is_alone);

  std::unique_ptr<const Machine> machine_;
  GemmCosts gemms_;
};

}  // namespace fusile
