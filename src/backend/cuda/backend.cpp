#include "backend/cuda/backend.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "backend/cuda/context.h"
#include "backend/cuda/generator.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/nvrtc.h"
#include "backend/cuda/schedule.h"

namespace fusile::cuda {
namespace {

using SharedContext = std::shared_ptr<const Context>;

/// Owns a handle of the driver's, and keeps its context alive.
template <typename Resource>
std::shared_ptr<Resource> own(Resource* handle, Status (*destroy)(Resource*), SharedContext context) {
  return {handle, [destroy, context = std::move(context)](Resource* owned) {
            // A failure means that the process is ending or that the context is lost. Both free the resource.
            const Context::Current current(*context);
            destroy(owned);
          }};
}

struct LoadedKernel final : Executable {
  std::shared_ptr<OpaqueModule> module;
  FunctionHandle function = nullptr;
  LaunchShape shape;
  std::vector<int> sizes;
  std::vector<std::size_t> alignments;
};

/// What the generated code assumes of each buffer's address. A gather's fault is a single word.
std::vector<std::size_t> alignments_of(const Kernel& kernel) {
  std::vector<std::size_t> alignments(kernel.buffers.size(), kVectorBytes);
  for (const Nest& nest : kernel.nests) {
    for (const Term& term : nest.terms) {
      if (term.kind == TermKind::Position) alignments[term.tensor] = sizeof(i64);
    }
  }
  return alignments;
}

class CudaStream final : public Stream {
 public:
  explicit CudaStream(SharedContext context) : context_(std::move(context)) {
    const Context::Current current(*context_);
    StreamHandle handle = nullptr;
    driver().check(driver().create_stream(&handle, StreamFlags::NonBlocking), "create a stream");
    stream_ = own(handle, driver().destroy_stream, context_);
  }

  void launch(const Executable& executable, std::span<void* const> buffers, std::span<const i64> sizes) override {
    const auto& kernel = static_cast<const LoadedKernel&>(executable);
    const i64 blocks = evaluate(kernel.shape.blocks, sizes);
    if (blocks <= 0) return;
    if (blocks > std::numeric_limits<std::int32_t>::max()) fail("a kernel needs {} blocks, too many for CUDA", blocks);

    arguments_.clear();
    for (std::size_t slot = 0; slot < buffers.size(); ++slot) {
      // A misaligned access would end every use of the GPU in this process.
      FUSILE_ASSERT(reinterpret_cast<std::uintptr_t>(buffers[slot]) % kernel.alignments[slot] == 0);
      arguments_.push_back(const_cast<void**>(&buffers[slot]));
    }
    for (const int id : kernel.sizes) arguments_.push_back(const_cast<i64*>(&sizes[id]));

    const Context::Current current(*context_);
    driver().check(driver().launch(kernel.function, blocks, 1, 1, kBlockThreads, 1, 1, kernel.shape.shared_bytes,
                                   stream_.get(), arguments_.data(), nullptr),
                   "launch a kernel");
  }

  void upload(void* device, const void* host, std::size_t bytes) override {
    if (bytes == 0) return;
    const Context::Current current(*context_);
    driver().check(driver().upload(device, host, bytes, stream_.get()), "copy to the device");
  }

  void download(void* host, const void* device, std::size_t bytes) override {
    if (bytes == 0) return;
    const Context::Current current(*context_);
    driver().check(driver().download(host, device, bytes, stream_.get()), "copy from the device");
  }

  void synchronize() override {
    const Context::Current current(*context_);
    driver().check(driver().synchronize(stream_.get()), "finish a run");
  }

 private:
  SharedContext context_;
  std::shared_ptr<OpaqueStream> stream_;
  /// Kept between launches, so that a warm one does not allocate.
  std::vector<void*> arguments_;
};

Nvrtc compiler_for_driver() { return Nvrtc(driver().version / 1000); }

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal)
      : gpu_(query_gpu(ordinal)),
        compiler_(compiler_for_driver()),
        target_(target_of(gpu_, compiler_.version())),
        context_(context_of(gpu_.handle)) {}

  [[nodiscard]] const Target& target() const override { return target_; }
  [[nodiscard]] bool addresses_host_memory() const override { return false; }

  [[nodiscard]] Memory allocate(std::size_t bytes) const override {
    const Context::Current current(*context_);
    void* address = nullptr;
    const Status status = driver().allocate(&address, std::max<std::size_t>(bytes, kVectorBytes));
    if (status == Status::OutOfMemory) {
      std::size_t free = 0;
      std::size_t total = 0;
      driver().memory_info(&free, &total);
      fail("cuda:{} is out of memory: {} bytes are needed, and {} of {} are free", gpu_.ordinal, bytes, free, total);
    }
    driver().check(status, "allocate memory");
    return own(address, driver().free, context_);
  }

  [[nodiscard]] std::unique_ptr<Stream> make_stream() const override { return std::make_unique<CudaStream>(context_); }

  [[nodiscard]] std::string source(const Kernel& kernel) const override { return generate(kernel, target_).source; }

  [[nodiscard]] std::string compile(const Kernel& kernel) const override {
    return compiler_.compile(source(kernel), gpu_.architecture());
  }

  [[nodiscard]] std::shared_ptr<const Executable> load(const Kernel& kernel, std::string_view binary) const override {
    const GeneratedKernel generated = generate(kernel, target_);
    const auto loaded = std::make_shared<LoadedKernel>();
    loaded->shape = generated.shape;
    loaded->sizes = kernel.sizes;
    loaded->alignments = alignments_of(kernel);

    const Driver& api = driver();
    const Context::Current current(*context_);
    // The copy aligns the ELF image.
    const std::string image(binary);
    ModuleHandle module = nullptr;
    api.check(api.load_module(&module, image.data()), "load a kernel");
    loaded->module = own(module, api.unload_module, context_);
    api.check(api.find_function(&loaded->function, module, generated.name.c_str()), "load a kernel");
    api.check(api.set_function_attribute(loaded->function, FunctionAttribute::MaxDynamicSharedBytes,
                                         generated.shape.shared_bytes),
              "give a kernel its shared memory");
    return loaded;
  }

 private:
  Gpu gpu_;
  Nvrtc compiler_;
  Target target_;
  SharedContext context_;
};

/// It opens no context, which would take time and memory on a GPU that may never be used.
DeviceInfo describe(int ordinal) {
  DeviceInfo info{.name = fmt::format("cuda:{}", ordinal)};
  try {
    const Gpu gpu = query_gpu(ordinal);
    const Nvrtc compiler = compiler_for_driver();
    const Target target = target_of(gpu, compiler.version());
    info.description = fmt::format("{}, {}, {} multiprocessors, {:.0f} GiB, NVRTC {}", gpu.name, gpu.architecture(),
                                   target.workers, static_cast<double>(gpu.memory_bytes) / 0x1p30, compiler.version());
    info.available = true;
  } catch (const std::exception& error) {
    info.description = error.what();
  }
  return info;
}

}  // namespace

std::shared_ptr<const Backend> make_backend(int ordinal) { return std::make_shared<const CudaBackend>(ordinal); }

std::vector<DeviceInfo> devices() {
  try {
    std::vector<DeviceInfo> found(count_gpus());
    if (found.empty()) fail("the NVIDIA driver sees no GPU");
    for (int ordinal = 0; ordinal < std::ssize(found); ++ordinal) found[ordinal] = describe(ordinal);
    return found;
  } catch (const std::exception& error) {
    return {{.name = "cuda", .description = error.what(), .available = false}};
  }
}

}  // namespace fusile::cuda
