#include "backend/cuda/host/kernel_call.h"

#include <algorithm>
#include <limits>

#include "backend/cuda/host/tensor_map.h"
#include "backend/cuda/schedule.h"

namespace fusile::cuda {
namespace {

// Graphs have had programmatic edges since CUDA 12.3.
constexpr int kOldestDriverThatOverlaps = 12030;

GeneratedKernel without_source(GeneratedKernel generated) {
  generated.source = std::string();
  return generated;
}

/// A gather's fault is a single word.
std::vector<std::size_t> alignments_of(const Kernel& kernel) {
  std::vector<std::size_t> alignments(kernel.buffers.size(), kVectorBytes);
  for (const Nest& nest : kernel.nests) {
    for (const Term& term : nest.terms) {
      if (term.kind == TermKind::Position) alignments[term.tensor] = sizeof(i64);
    }
  }
  return alignments;
}

class KernelCall final : public Call {
 public:
  explicit KernelCall(const LoadedKernel& kernel);

  bool bind(std::span<void* const> buffers, std::span<const i64> sizes) override;
  void launch(StreamHandle stream, Start start) const override;
  [[nodiscard]] bool is_empty() const override { return blocks_ == 0; }
  [[nodiscard]] bool is_generated() const override { return true; }
  void update(GraphInstanceHandle graph, NodeHandle node) const override;

 private:
  const LoadedKernel* kernel_;
  bool is_bound_ = false;
  unsigned blocks_ = 0;
  std::vector<void*> buffers_;
  std::vector<i64> sizes_;
  std::vector<EncodedTensorMap> tensor_maps_;
  /// Point into the three above.
  std::vector<void*> arguments_;
};

KernelCall::KernelCall(const LoadedKernel& kernel)
    : kernel_(&kernel),
      buffers_(kernel_->buffers.size()),
      sizes_(kernel_->sizes.size()),
      tensor_maps_(kernel_->generated.tensor_maps.size()) {
  for (void*& buffer : buffers_) arguments_.push_back(static_cast<void*>(&buffer));
  for (i64& size : sizes_) arguments_.push_back(&size);
  for (EncodedTensorMap& map : tensor_maps_) arguments_.push_back(&map);
}

bool KernelCall::bind(std::span<void* const> buffers, std::span<const i64> sizes) {
  const auto value_of = [&](int id) { return sizes[id]; };
  const bool same_sizes = is_bound_ && std::ranges::equal(kernel_->sizes, sizes_, {}, value_of);
  if (same_sizes && std::ranges::equal(buffers, buffers_)) return false;
  is_bound_ = false;

  const GeneratedKernel& generated = kernel_->generated;
  if (!same_sizes) {
    const i64 blocks = evaluate(generated.shape.blocks, sizes);
    if (blocks > std::numeric_limits<std::int32_t>::max()) fail("a kernel needs {} blocks, too many for CUDA", blocks);
    blocks_ = std::max<i64>(blocks, 0);
    std::ranges::transform(kernel_->sizes, sizes_.begin(), value_of);
  }
  for (std::size_t i = 0; i < tensor_maps_.size() && !is_empty(); ++i) {
    const TensorMap& map = generated.tensor_maps[i];
    if (same_sizes && buffers[map.buffer] == buffers_[map.buffer]) continue;
    tensor_maps_[i] = encode(map, kernel_->buffers[map.buffer].dtype, buffers[map.buffer], sizes);
  }
  for (std::size_t slot = 0; slot < buffers.size(); ++slot) {
    // A misaligned access would end every use of the GPU in this process.
    FUSILE_ASSERT(is_aligned(buffers[slot], kernel_->alignments[slot]));
    buffers_[slot] = buffers[slot];
  }
  is_bound_ = true;
  return true;
}

void KernelCall::launch(StreamHandle stream, Start start) const {
  if (is_empty()) return;
  const LaunchShape& shape = kernel_->generated.shape;
  std::array<LaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape.cluster > 1) {
    attributes.at(count++) = {LaunchAttribute::Id::ClusterDimension, {static_cast<unsigned>(shape.cluster), 1, 1}};
  }
  if (start == Start::Early && kernel_->awaits_inputs) {
    attributes.at(count++) = {LaunchAttribute::Id::ProgrammaticStreamSerialization, {1}};
  }
  const LaunchConfig config{.grid = {blocks_},
                            .block = {static_cast<unsigned>(shape.threads)},
                            .shared_bytes = static_cast<unsigned>(shape.shared_bytes),
                            .stream = stream,
                            .attributes = attributes.data(),
                            .attribute_count = count};
  driver().check(driver().launch(&config, kernel_->function.handle(), arguments_.data(), nullptr), "launch a kernel");
}

void KernelCall::update(GraphInstanceHandle graph, NodeHandle node) const {
  const LaunchShape& shape = kernel_->generated.shape;
  const KernelNodeParameters parameters{.function = kernel_->function.handle(),
                                        .grid = {blocks_},
                                        .block = {static_cast<unsigned>(shape.threads)},
                                        .shared_bytes = static_cast<unsigned>(shape.shared_bytes),
                                        .arguments = arguments_.data()};
  driver().check(driver().set_node_parameters(graph, node, &parameters), "update a graph");
}

}  // namespace

LoadedKernel::LoadedKernel(const Kernel& kernel, const Target& target, std::string_view cubin,
                           const SharedContext& context)
    : generated(without_source(generate(kernel, target))),
      function(cubin, generated.name, context),
      buffers(kernel.buffers),
      alignments(alignments_of(kernel)),
      sizes(kernel.sizes),
      awaits_inputs(target.has_dependent_launch && driver().version >= kOldestDriverThatOverlaps) {
  const Context::Current current(*context);
  const auto set = [&](FunctionAttribute attribute, int value) {
    driver().check(driver().set_function_attribute(function.handle(), attribute, value),
                   "give a kernel its shared memory");
  };
  set(FunctionAttribute::MaxDynamicSharedBytes, generated.shape.shared_bytes);
  // A multiprocessor must drain before it divides its cache and shared memory anew, and nothing overlaps then.
  if (awaits_inputs && !generated.needs_cache) set(FunctionAttribute::SharedCarveOutPercent, 100);
}

std::unique_ptr<Call> LoadedKernel::make_call() const { return std::make_unique<KernelCall>(*this); }

}  // namespace fusile::cuda
