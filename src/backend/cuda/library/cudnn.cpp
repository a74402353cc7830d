// Convolutions by cuDNN 9, as implicit GEMMs. Its transforms would spread one NaN over a whole tile.
#include <mutex>
#include <utility>

#include "backend/cuda/host/nvidia_library.h"
#include "backend/cuda/library/routine.h"
#include "support/error.h"

namespace fusile::cuda {
namespace {

constexpr std::size_t kOperandAlignment = 16;

// From cudnn_graph.h and cudnn_ops.h.
constexpr int kChannelsLast = 1;
constexpr int kCrossCorrelation = 1;
constexpr int kImplicitProduct = 1;
enum MathType : int { TensorCores = 1, MultiplyAdds = 3 };

/// cudnnDataType_t.
constexpr int code_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return 0;
    case DType::Float64: return 1;
    case DType::Float16: return 2;
    case DType::BFloat16: return 9;
    default: FUSILE_UNREACHABLE();
  }
}

/// All of its handles are pointers.
struct Api {
  SharedLibrary library;
  std::size_t (*version)() = library.find("cudnnGetVersion");
  const char* (*status_text)(int) = library.find("cudnnGetErrorString");
  int (*create)(void**) = library.find("cudnnCreate");
  int (*set_stream)(void* session, StreamHandle) = library.find("cudnnSetStream");
  int (*create_tensor)(void**) = library.find("cudnnCreateTensorDescriptor");
  int (*destroy_tensor)(void*) = library.find("cudnnDestroyTensorDescriptor");
  int (*create_filter)(void**) = library.find("cudnnCreateFilterDescriptor");
  int (*destroy_filter)(void*) = library.find("cudnnDestroyFilterDescriptor");
  int (*create_operation)(void**) = library.find("cudnnCreateConvolutionDescriptor");
  int (*destroy_operation)(void*) = library.find("cudnnDestroyConvolutionDescriptor");
  int (*set_tensor)(void*, int format, int type, int images, int channels, int height,
                    int width) = library.find("cudnnSetTensor4dDescriptor");
  int (*set_filter)(void*, int type, int format, int filters, int channels, int height,
                    int width) = library.find("cudnnSetFilter4dDescriptor");
  int (*set_operation)(void*, int padding_y, int padding_x, int stride_y, int stride_x, int dilation_y, int dilation_x,
                       int mode, int compute_type) = library.find("cudnnSetConvolution2dDescriptor");
  int (*set_math)(void* operation, int) = library.find("cudnnSetConvolutionMathType");
  int (*workspace_bytes)(void* session, void* x, void* w, void* operation, void* y, int algorithm,
                         std::size_t*) = library.find("cudnnGetConvolutionForwardWorkspaceSize");
  int (*convolve)(void* session, const void* alpha, void* x_layout, const void* x, void* w_layout, const void* w,
                  void* operation, int algorithm, void* workspace, std::size_t workspace_bytes, const void* beta,
                  void* y_layout, void* y) = library.find("cudnnConvolutionForward");

  void check(int status) const {
    if (status != 0) fail("cuDNN failed: {}", status_text(status));
  }
};

std::optional<Api> load_api() {
  const auto library = find_nvidia_library("libcudnn.so.9", "cudnn", driver().version / 1000);
  return library ? std::optional(Api{*library}) : std::nullopt;
}

/// The library counts in `int`, and does not check addresses.
bool is_within_limits(const Convolution& problem) {
  const auto& [y, x] = problem.sides;
  const auto is_aligned = [&](const Place& place) {
    return bytes_of(problem.dtype, place.offset) % kOperandAlignment == 0;
  };
  return is_aligned(problem.input) && is_aligned(problem.weights) &&
         std::in_range<int>(problem.images * y.input * x.input * problem.channels) &&
         std::in_range<int>(problem.images * y.output * x.output * problem.filters) &&
         std::in_range<int>(problem.filters * y.window * x.window * problem.channels);
}

class Product final : public Routine {
 public:
  Product(const Api& api, Session& session, const Convolution& problem)
      : api_(api),
        session_(session),
        problem_(problem),
        input_(make_object(api, api.create_tensor, api.destroy_tensor)),
        output_(make_object(api, api.create_tensor, api.destroy_tensor)),
        weights_(make_object(api, api.create_filter, api.destroy_filter)),
        operation_(make_object(api, api.create_operation, api.destroy_operation)) {
    library = "cuDNN";
    details = std::to_string(api.version());
  }

  /// False if the library refuses the problem.
  bool prepare() {
    const auto succeeds = [](auto function, const std::shared_ptr<void>& object, auto... values) {
      return function(object.get(), static_cast<int>(values)...) == 0;
    };
    const auto& [y, x] = problem_.sides;
    const int type = code_of(problem_.dtype);
    const std::scoped_lock lock(session_.mutex);
    return succeeds(api_.set_tensor, input_, kChannelsLast, type, problem_.images, problem_.channels, y.input,
                    x.input) &&
           succeeds(api_.set_tensor, output_, kChannelsLast, type, problem_.images, problem_.filters, y.output,
                    x.output) &&
           succeeds(api_.set_filter, weights_, type, kChannelsLast, problem_.filters, problem_.channels, y.window,
                    x.window) &&
           succeeds(api_.set_operation, operation_, y.padding, x.padding, y.stride, x.stride, y.dilation, x.dilation,
                    kCrossCorrelation, code_of(arithmetic_type(problem_.dtype))) &&
           // Left to itself, it would multiply float32 as TF32.
           succeeds(api_.set_math, operation_,
                    is_half(problem_.dtype) || problem_.allows_tf32 ? TensorCores : MultiplyAdds) &&
           api_.workspace_bytes(session_.handle, input_.get(), weights_.get(), operation_.get(), output_.get(),
                                kImplicitProduct, &workspace_bytes) == 0;
  }

  void enqueue(std::span<void* const> buffers, void* result, void* workspace, StreamHandle stream) const override {
    const DType dtype = problem_.dtype;
    const std::scoped_lock lock(session_.mutex);
    api_.check(api_.set_stream(session_.handle, stream));
    api_.check(api_.convolve(session_.handle, scale_factor(dtype, true), input_.get(),
                             address_of(problem_.input, dtype, buffers), weights_.get(),
                             address_of(problem_.weights, dtype, buffers), operation_.get(), kImplicitProduct,
                             workspace, workspace_bytes, scale_factor(dtype, false), output_.get(), result));
  }

 private:
  const Api& api_;
  Session& session_;
  Convolution problem_;
  std::shared_ptr<void> input_;
  std::shared_ptr<void> output_;
  std::shared_ptr<void> weights_;
  std::shared_ptr<void> operation_;
};

}  // namespace

Routines cudnn_routines(const Convolution& convolution, DType result, DeviceHandle device) {
  if (result != convolution.dtype || !is_within_limits(convolution)) return {};
  static const std::optional<Api> kApi = load_api();
  Session* session = kApi ? session_of(*kApi, device) : nullptr;
  if (!kApi || session == nullptr) return {};
  auto product = std::make_shared<Product>(*kApi, *session, convolution);
  return product->prepare() ? Routines{std::move(product)} : Routines();
}

}  // namespace fusile::cuda
