#include "backend/cuda/host/stream.h"

#include <unordered_map>

#include "backend/cuda/host/capture.h"
#include "backend/cuda/host/replay.h"

namespace fusile::cuda {
namespace {

class CudaStream final : public Stream {
 public:
  CudaStream(SharedContext context, const StridedCopy& strided_copy)
      : context_(std::move(context)), strided_copy_(strided_copy) {
    const Context::Current current(*context_);
    driver().check(driver().create_stream(&stream_, StreamFlags::NonBlocking), "create a stream");
    own_stream_ = own(stream_, driver().destroy_stream, context_);
    EventHandle event = nullptr;
    driver().check(driver().create_event(&event, EventFlags::DisableTiming), "create an event");
    submitted_ = own(event, driver().destroy_event, context_);
  }

  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  ~CudaStream() override {
    const Context::Current current(*context_);
    driver().synchronize_event(submitted_.get());
  }

  void launch(const Executable& executable, std::span<void* const> buffers, std::span<const i64> sizes) override {
    const Context::Current current(*context_);
    const std::unique_ptr<Call> call = call_of(executable);
    call->bind(buffers, sizes);
    call->launch(stream_, Start::AfterEarlierWork);
  }

  void launch_block(const LaunchBlock& block, std::span<void* const> buffers, std::span<const i64> sizes) override {
    const Context::Current current(*context_);
    Replay& replay = replays_.try_emplace(&block, block, context_).first->second;
    replay.bind(buffers, sizes);
    if (is_captured_) {
      replay.record(stream_);
    } else {
      replay.launch(stream_, own_stream_.get());
    }
  }

  void copy(const Array& to, const Array& from) override {
    if (from.size() == 0) return;
    const Driver& api = driver();
    const Context::Current current(*context_);
    if (!to.strides().empty() || !from.strides().empty()) {
      strided_copy_.launch(to, from, stream_);
    } else if (from.device().is_host()) {
      api.check(api.upload(to.data(), from.data(), from.bytes(), stream_), "copy to the device");
    } else if (to.device().is_host()) {
      api.check(api.download(to.data(), from.data(), from.bytes(), stream_), "copy from the device");
    } else {
      api.check(api.copy(to.data(), from.data(), from.bytes(), stream_), "copy an array");
    }
  }

  void synchronize() override {
    const Context::Current current(*context_);
    driver().check(driver().synchronize(stream_), "finish a run");
  }

  void attach(const std::optional<Queue>& queue) override {
    stream_ = queue ? static_cast<StreamHandle>(queue->handle) : own_stream_.get();
    is_captured_ = queue && queue->is_captured;
  }

  void submit() override {
    if (is_captured_) return;
    const Context::Current current(*context_);
    driver().check(driver().record_event(submitted_.get(), stream_), "queue a run");
  }

  [[nodiscard]] bool is_idle() const override {
    const Context::Current current(*context_);
    return driver().query_event(submitted_.get()) == Status::Success;
  }

  void tie_to_capture(const std::shared_ptr<const void>& resource) override {
    const Context::Current current(*context_);
    if (const auto capture = capture_of(stream_)) tie_to_graph(capture->graph, resource);
  }

 private:
  SharedContext context_;
  const StridedCopy& strided_copy_;
  std::shared_ptr<OpaqueStream> own_stream_;
  std::shared_ptr<OpaqueEvent> submitted_;
  std::unordered_map<const LaunchBlock*, Replay> replays_;

  StreamHandle stream_ = nullptr;
  bool is_captured_ = false;
};

}  // namespace

std::unique_ptr<Stream> make_stream(SharedContext context, const StridedCopy& strided_copy) {
  return std::make_unique<CudaStream>(std::move(context), strided_copy);
}

}  // namespace fusile::cuda
