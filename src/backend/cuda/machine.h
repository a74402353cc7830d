// CUDA, as the schedules see it.
#pragma once

#include "backend/cuda/generator.h"
#include "backend/gpu/machine.h"

namespace fusile::cuda {

class CudaMachine final : public Machine {
 public:
  /// Writing a part appends the tensor maps that it needs. A machine that only plans needs no list.
  explicit CudaMachine(std::vector<TensorMap>* tensor_maps = nullptr) : tensor_maps_(tensor_maps) {}

  [[nodiscard]] std::vector<TensorMap>& tensor_maps() const { return *tensor_maps_; }

  [[nodiscard]] const Dialect& dialect() const override;
  [[nodiscard]] MachineLimits limits() const override;

  // Rows.
  [[nodiscard]] const Butterflies& butterflies() const override;

  // Products.
  [[nodiscard]] const ProductIntrinsics& product_intrinsics() const override;

  // Chains.
  [[nodiscard]] std::vector<ChainTiling> chain_tilings(const Task& task, const Chain& chain) const override;

 private:
  std::vector<TensorMap>* tensor_maps_;
};

inline const CudaMachine& machine_of(const Task& task) { return dynamic_cast<const CudaMachine&>(task.machine); }

}  // namespace fusile::cuda
