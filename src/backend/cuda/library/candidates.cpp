#include "backend/cuda/library/candidates.h"

#include <algorithm>
#include <set>

#include "backend/cuda/host/call.h"
#include "backend/cuda/library/division.h"
#include "backend/cuda/library/routine.h"
#include "runtime/kernel_cache.h"
#include "support/text.h"

namespace fusile::cuda {
namespace {

/// Its buffers are those of the epilogue, the last of which is the workspace.
struct LibraryKernel final : Callable {
  struct Product {
    std::shared_ptr<const Routine> routine;
    int result;
  };

  [[nodiscard]] std::unique_ptr<Call> make_call() const override;

  std::vector<Product> products;
  /// May be null.
  std::shared_ptr<const Executable> epilogue;
};

class LibraryCall final : public Call {
 public:
  explicit LibraryCall(const LibraryKernel& kernel)
      : kernel_(kernel), epilogue_(kernel.epilogue ? call_of(*kernel.epilogue) : nullptr) {}

  bool bind(std::span<void* const> buffers, std::span<const i64> sizes) override {
    if (std::ranges::equal(buffers, buffers_)) return false;
    if (epilogue_) epilogue_->bind(buffers, sizes);
    buffers_.assign(buffers.begin(), buffers.end());
    return true;
  }

  void launch(StreamHandle stream, Start /*start*/) const override {
    for (const auto& [routine, result] : kernel_.products) {
      routine->enqueue(buffers_, buffers_[result], buffers_.back(), stream);
    }
    if (epilogue_) epilogue_->launch(stream, Start::AfterEarlierWork);
  }

  [[nodiscard]] bool is_empty() const override { return false; }
  [[nodiscard]] bool is_generated() const override { return false; }
  void update(GraphInstanceHandle /*graph*/, NodeHandle /*node*/) const override { FUSILE_UNREACHABLE(); }

 private:
  const LibraryKernel& kernel_;
  std::unique_ptr<Call> epilogue_;
  std::vector<void*> buffers_;
};

std::unique_ptr<Call> LibraryKernel::make_call() const { return std::make_unique<LibraryCall>(*this); }

Routines routines_for(const Division::Product& product, const Kernel& epilogue, DeviceHandle device) {
  const DType result = epilogue.buffers[product.result].dtype;
  if (const auto* matmul = std::get_if<Matmul>(&product.problem)) return cublaslt_routines(*matmul, result, device);
  return cudnn_routines(std::get<Convolution>(product.problem), result, device);
}

Candidate candidate_of(const Division& division, LibraryKernel kernel) {
  std::set<std::string> libraries;
  std::set<std::string> ways;
  std::size_t workspace_bytes = 0;
  for (const auto& [routine, result] : kernel.products) {
    libraries.insert(routine->library);
    ways.insert(routine->library + " " + routine->details);
    workspace_bytes = std::max(workspace_bytes, routine->workspace_bytes);
  }
  Candidate candidate{.kernel = division.epilogue,
                      .description = join(ways, " and ") + (kernel.epilogue ? ", then an epilogue." : "."),
                      .library = join(libraries, " and "),
                      .scratch_elements = division.scratch_elements};
  candidate.executable = std::make_shared<const LibraryKernel>(std::move(kernel));
  candidate.scratch_elements.push_back(static_cast<i64>(workspace_bytes));
  return candidate;
}

}  // namespace

std::vector<Candidate> library_candidates(const Kernel& kernel, LibraryUse use, const Backend& backend,
                                          DeviceHandle device) {
  if (use == LibraryUse::None || kernel.fold) return {};
  std::optional<Division> division = divide(kernel, backend.target(), use == LibraryUse::RoundedSums);
  if (!division) return {};
  division->epilogue.buffers.push_back({.dtype = DType::UInt8, .written = true});

  std::vector<Routines> routines;
  std::size_t most = 0;
  for (const Division::Product& product : division->products) {
    routines.push_back(routines_for(product, division->epilogue, device));
    if (routines.back().empty()) return {};
    most = std::max(most, routines.back().size());
  }
  std::shared_ptr<const Executable> epilogue;
  if (!division->epilogue.nests.empty()) {
    epilogue = executables_for(std::array<const Kernel*, 1>{&division->epilogue}, backend).each.front();
  }
  std::vector<Candidate> candidates;
  for (std::size_t rank = 0; rank < most; ++rank) {
    LibraryKernel ranked;
    ranked.epilogue = epilogue;
    for (std::size_t n = 0; n < routines.size(); ++n) {
      ranked.products.push_back({routines[n][std::min(rank, routines[n].size() - 1)], division->products[n].result});
    }
    candidates.push_back(candidate_of(*division, std::move(ranked)));
  }
  return candidates;
}

}  // namespace fusile::cuda
