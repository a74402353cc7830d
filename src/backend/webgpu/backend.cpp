#include "backend/webgpu/backend.h"

#include <map>
#include <mutex>

#include "backend/gpu/cost_model.h"
#include "backend/gpu/folds/fold_plan.h"
#include "backend/webgpu/host/bound_block.h"
#include "backend/webgpu/host/stream.h"
#include "backend/webgpu/machine.h"
#include "support/memory.h"
#include "support/text.h"

namespace fusile::webgpu {
namespace {

class WebGpuBackend final : public Backend {
 public:
  explicit WebGpuBackend(const Adapter& adapter)
      : gpu_(adapter), target_(target_of(adapter.abilities, adapter.description)), array_copy_(gpu_) {}

  [[nodiscard]] const Target& target() const override { return target_; }
  [[nodiscard]] std::unique_ptr<Scheduler> make_scheduler() const override {
    return std::make_unique<GpuCostModel>(std::make_unique<WebGpuMachine>(gpu_.adapter().abilities));
  }
  [[nodiscard]] Device device() const override { return {Device::Kind::WebGpu, gpu_.adapter().ordinal}; }

  /// Two parts of one allocation could not be an input and an output of the same kernel.
  [[nodiscard]] bool can_address(const Array& array) const override {
    if (array.device() != device() || !array.strides().empty()) return false;
    return array.size() == 0 || place_of(array.data()).offset == 0;
  }

  [[nodiscard]] Memory allocate(std::size_t bytes) const override { return allocate_memory(gpu_, bytes); }
  [[nodiscard]] std::optional<std::size_t> largest_binding() const override {
    return gpu_.adapter().limits.storage_binding_bytes;
  }
  [[nodiscard]] Memory allocate_mapped(std::size_t bytes) const override { return allocate_host(bytes); }

  [[nodiscard]] std::unique_ptr<Stream> make_stream() const override { return webgpu::make_stream(gpu_, array_copy_); }
  [[nodiscard]] Queue queue_of(void* /*stream*/) const override { return {}; }
  /// Every call waits for its own work.
  void synchronize() const override {}

  [[nodiscard]] std::string source(const Kernel& kernel) const override {
    // Kernels with the same source share an executable, so the source says all that a dispatch depends on.
    return join(generated(kernel).shaders, "\n", [](const Shader& shader) {
      return fmt::format("{}/* Workgroups: {}. */\n", shader.source, to_string(shader.workgroups));
    });
  }

  /// WebGPU hands out no machine code. The driver compiles in `load`, and has a cache of its own.
  [[nodiscard]] std::string compile(const Kernel& /*kernel*/) const override { return {}; }

  [[nodiscard]] std::shared_ptr<const Executable> load(const Kernel& kernel,
                                                       std::string_view /*binary*/) const override {
    return std::make_shared<const LoadedKernel>(kernel, generated(kernel), gpu_);
  }

  [[nodiscard]] std::optional<double> us_per_step(const Kernel& kernel) const override {
    return us_per_step_on_gpu(kernel, target_, WebGpuMachine(gpu_.adapter().abilities));
  }

  [[nodiscard]] std::vector<Candidate> candidates(const Kernel& kernel, LibraryUse /*libraries*/) const override {
    std::vector<Candidate> found(generated(kernel).schedules, {.kernel = kernel});
    for (int schedule = 0; Candidate & candidate : found) {
      candidate.kernel.schedule = schedule++;
      candidate.description = generated(candidate.kernel).description;
    }
    return found;
  }

 private:
  [[nodiscard]] GeneratedKernel generated(const Kernel& kernel) const {
    return generate(kernel, target_, gpu_.adapter().abilities);
  }

  Gpu gpu_;
  Target target_;
  ArrayCopy array_copy_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(int ordinal) {
  if (const auto count = std::ssize(adapters()); ordinal >= count) {
    fail("there is no device webgpu:{}: this machine has {} adapter{}", ordinal, count, count == 1 ? "" : "s");
  }
  static std::mutex mutex;
  // Never destroyed: at exit, the driver may be gone first.
  static auto* const opened = new std::map<int, std::shared_ptr<const Backend>>;
  const std::scoped_lock lock(mutex);
  if (!opened->contains(ordinal)) opened->emplace(ordinal, std::make_shared<const WebGpuBackend>(adapters()[ordinal]));
  return opened->at(ordinal);
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> found;
  try {
    for (const Adapter& adapter : adapters()) {
      const bool is_usable = adapter.obstacle.empty();
      found.push_back({adapter.name, adapter.description + (is_usable ? "" : ": " + adapter.obstacle), is_usable});
    }
  } catch (const std::exception& error) {
    found = {{.name = "webgpu", .description = error.what(), .available = false}};
  }
  return found;
}

std::optional<Device> best_hardware() {
  if (!devices().front().available || adapters().front().abilities.is_software) return std::nullopt;
  return Device{Device::Kind::WebGpu, 0};
}

}  // namespace fusile::webgpu
