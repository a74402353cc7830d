#include "backend/cuda/products/intrinsics.h"

#include "support/dtype.h"

namespace fusile::cuda {
namespace {

class CudaProducts final : public ProductIntrinsics {
 public:
  /// The pipeline wins wherever it runs in 16 bits. TF32 operands that it must transpose may suit the ring better.
  [[nodiscard]] std::vector<Tiling> tilings(const Task& task, const Gemm& gemm, int most) const override {
    std::vector<Tiling> pipelines = pipeline_tilings(task, gemm, most);
    if (!pipelines.empty() && !task.nest.terms[gemm.products.front()].tf32) return pipelines;
    std::vector<Tiling> rings = ring_tilings(task, gemm, most);
    return pipelines.empty() || rings.front().cycles < pipelines.front().cycles ? std::move(rings)
                                                                                : std::move(pipelines);
  }

  [[nodiscard]] std::vector<Tiling> tilings_beside_rows(const Task& task,
                                                        std::span<const TermId> products) const override {
    return ring_tilings_beside_rows(task, products);
  }

  [[nodiscard]] bool multiplies_side_by_side() const override { return true; }
  [[nodiscard]] int vectors_in_flight() const override { return kMostVectorsInFlight; }

  bool add_dot(Part& part, ValueType lanes, const std::string& sum,
               const std::array<std::string, 2>& vectors) const override {
    if (!is_byte(lanes.dtype) || lanes.width < 4) return false;
    part.headers.emplace_back("byte_products.cuh");
    part.code.line("add_byte_products({}, {}, {});", sum, vectors[0], vectors[1]);
    return true;
  }
};

}  // namespace

const ProductIntrinsics& product_intrinsics() {
  static const CudaProducts kProducts;
  return kProducts;
}

}  // namespace fusile::cuda
