// Prices nests for a class of sizes, and not only for its typical ones.
//
// A GPU's kernel picks its schedule at launch, but the plan is the same for the whole class. A fusion that needs many
// rows to fill the device may win a little at the typical sizes, and lose tenfold at small ones.
#pragma once

#include <vector>

#include "nest/scheduler.h"

namespace fusile {

/// Answers with a weighted mean of the times at the typical sizes and at small ones.
class AcrossSizes final : public Scheduler {
 public:
  AcrossSizes(Scheduler& scheduler, std::span<const i64> typical_sizes);

  [[nodiscard]] std::variant<Estimate, Refusal> estimate(std::span<const Nest> nests, TensorTable tensors,
                                                         const Setting& setting) override;
  [[nodiscard]] double price_of_relayed_element(const Target& target) const override {
    return scheduler_.price_of_relayed_element(target);
  }
  [[nodiscard]] double price_of_relayed_rows(const Target& target) const override {
    return scheduler_.price_of_relayed_rows(target);
  }

 private:
  Scheduler& scheduler_;
  std::vector<i64> small_sizes_;
};

}  // namespace fusile
