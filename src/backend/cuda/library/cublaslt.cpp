// Matrix products by cuBLASLt. Its matrices are column-major, so it computes the transpose: right' × left'.
#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/cuda/host/nvidia_library.h"
#include "backend/cuda/library/routine.h"
#include "support/error.h"

namespace fusile::cuda {
namespace {

constexpr int kOldestMajor = 12;
// What NVIDIA recommends for Hopper.
constexpr std::uint64_t kMostWorkspaceBytes = 32 << 20;
constexpr int kMostAlgorithms = 3;
constexpr i64 kBufferAlignment = 16;

// From cublasLt.h and cublas_api.h.
enum LayoutAttribute : int { BatchCount = 5, BatchStride = 6 };
enum OperationAttribute : int { TransposeA = 3, TransposeB = 4 };
enum Preference : int { WorkspaceBytes = 1, ReductionSchemes = 3, AlignA = 5, AlignB = 6, AlignC = 7, AlignD = 8 };
enum ComputeType : int { ComputeFloat32 = 68, ComputeFloat64 = 70, ComputeTf32 = 77 };
constexpr std::uint32_t kReduceInComputeType = 2;

/// cublasLtMatmulHeuristicResult_t.
struct Suggestion {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

/// cudaDataType.
constexpr int code_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return 0;
    case DType::Float64: return 1;
    case DType::Float16: return 2;
    case DType::BFloat16: return 14;
    default: FUSILE_UNREACHABLE();
  }
}

ComputeType compute_type_of(const Matmul& matmul) {
  if (matmul.dtype == DType::Float64) return ComputeFloat64;
  return matmul.allows_tf32 ? ComputeTf32 : ComputeFloat32;
}

/// All of its handles are pointers.
struct Api {
  SharedLibrary library;
  std::size_t (*version)() = library.find("cublasLtGetVersion");
  const char* (*status_text)(int) = library.find("cublasLtGetStatusString");
  int (*create)(void**) = library.find("cublasLtCreate");
  int (*create_layout)(void**, int type, std::uint64_t rows, std::uint64_t columns,
                       i64 pitch) = library.find("cublasLtMatrixLayoutCreate");
  int (*create_operation)(void**, int compute_type, int scale_type) = library.find("cublasLtMatmulDescCreate");
  int (*create_preferences)(void**) = library.find("cublasLtMatmulPreferenceCreate");
  using Setter = int (*)(void*, int attribute, const void* value, std::size_t bytes);
  Setter set_layout = library.find("cublasLtMatrixLayoutSetAttribute");
  Setter set_operation = library.find("cublasLtMatmulDescSetAttribute");
  Setter set_preference = library.find("cublasLtMatmulPreferenceSetAttribute");
  int (*destroy_layout)(void*) = library.find("cublasLtMatrixLayoutDestroy");
  int (*destroy_operation)(void*) = library.find("cublasLtMatmulDescDestroy");
  int (*destroy_preferences)(void*) = library.find("cublasLtMatmulPreferenceDestroy");
  int (*suggest)(void* session, void* operation, void* a, void* b, void* c, void* d, void* preferences, int most,
                 Suggestion*, int* count) = library.find("cublasLtMatmulAlgoGetHeuristic");
  int (*multiply)(void* session, void* operation, const void* alpha, const void* a, void* a_layout, const void* b,
                  void* b_layout, const void* beta, const void* c, void* c_layout, void* d, void* d_layout,
                  const void* algorithm, void* workspace, std::size_t workspace_bytes,
                  StreamHandle) = library.find("cublasLtMatmul");

  void check(int status) const {
    if (status != 0) fail("cuBLASLt failed: {}", status_text(status));
  }
  template <typename Value>
  void set(Setter setter, const std::shared_ptr<void>& object, int attribute, Value value) const {
    check(setter(object.get(), attribute, &value, sizeof value));
  }
};

std::optional<Api> load_api() {
  for (int major = driver().version / 1000; major >= kOldestMajor; --major) {
    const auto library = find_nvidia_library(fmt::format("libcublasLt.so.{}", major), "cublas", major);
    if (library) return Api{*library};
  }
  return std::nullopt;
}

/// The transpose of one of our matrices, as the library takes it.
struct Operand {
  std::shared_ptr<void> layout;
  int is_transposed = 0;
  std::uint32_t alignment = 0;
};

std::optional<Operand> describe(const Api& api, Matrix matrix, DType dtype, i64 batch, i64 rows, i64 columns) {
  // A single row or column has any stride that suits.
  if (rows == 1) matrix.row_stride = matrix.column_stride == 1 ? columns : 1;
  if (columns == 1) matrix.column_stride = matrix.row_stride == 1 ? rows : 1;
  const bool is_transposed = matrix.column_stride != 1 || matrix.row_stride < columns;
  if (is_transposed) {
    std::swap(rows, columns);
    std::swap(matrix.row_stride, matrix.column_stride);
  }
  if (matrix.column_stride != 1 || matrix.row_stride < columns) return std::nullopt;

  const i64 step = std::gcd(matrix.place.offset, std::gcd(matrix.row_stride, matrix.batch_stride));
  Operand operand{
      make_object(api, api.create_layout, api.destroy_layout, code_of(dtype), columns, rows, matrix.row_stride),
      is_transposed ? 1 : 0, static_cast<std::uint32_t>(std::gcd(kBufferAlignment, bytes_of(dtype, step)))};
  api.set(api.set_layout, operand.layout, BatchCount, static_cast<std::int32_t>(batch));
  api.set(api.set_layout, operand.layout, BatchStride, matrix.batch_stride);
  return operand;
}

struct Product final : Routine {
  void enqueue(std::span<void* const> buffers, void* result, void* workspace, StreamHandle stream) const override {
    const DType dtype = matmul.dtype;
    api->check(api->multiply(session, operation.get(), scale_factor(dtype, true),
                             address_of(matmul.right.place, dtype, buffers), right.layout.get(),
                             address_of(matmul.left.place, dtype, buffers), left.layout.get(),
                             scale_factor(dtype, false), result, sums.layout.get(), result, sums.layout.get(),
                             algorithm.data(), workspace, workspace_bytes, stream));
  }

  const Api* api = nullptr;
  void* session = nullptr;
  Matmul matmul;
  Operand left;
  Operand right;
  Operand sums;
  std::shared_ptr<void> operation;
  std::array<std::uint64_t, 8> algorithm{};
};

std::vector<Suggestion> suggestions_for(const Product& product) {
  const Api& api = *product.api;
  const std::shared_ptr<void> preferences = make_object(api, api.create_preferences, api.destroy_preferences);
  api.set(api.set_preference, preferences, WorkspaceBytes, kMostWorkspaceBytes);
  // Other schemes round each part of a split sum.
  api.set(api.set_preference, preferences, ReductionSchemes, kReduceInComputeType);
  api.set(api.set_preference, preferences, AlignA, product.right.alignment);
  api.set(api.set_preference, preferences, AlignB, product.left.alignment);
  for (const Preference which : {AlignC, AlignD})
    api.set(api.set_preference, preferences, which, product.sums.alignment);

  std::vector<Suggestion> suggestions(kMostAlgorithms);
  int count = 0;
  void* sums = product.sums.layout.get();
  const int status =
      api.suggest(product.session, product.operation.get(), product.right.layout.get(), product.left.layout.get(), sums,
                  sums, preferences.get(), kMostAlgorithms, suggestions.data(), &count);
  suggestions.resize(status == 0 ? count : 0);
  return suggestions;
}

}  // namespace

Routines cublaslt_routines(const Matmul& matmul, DType result, DeviceHandle device) {
  static const std::optional<Api> kApi = load_api();
  const i64 largest = std::max({matmul.batch, matmul.rows, matmul.columns, matmul.depth});
  if (!kApi || !std::in_range<std::int32_t>(largest)) return {};
  const Api& api = *kApi;
  const Matrix dense{.batch_stride = matmul.rows * matmul.columns, .row_stride = matmul.columns, .column_stride = 1};
  const auto left = describe(api, matmul.left, matmul.dtype, matmul.batch, matmul.rows, matmul.depth);
  const auto right = describe(api, matmul.right, matmul.dtype, matmul.batch, matmul.depth, matmul.columns);
  const auto sums = describe(api, dense, result, matmul.batch, matmul.rows, matmul.columns);
  Product product;
  const Session* session = session_of(api, device);
  if (!left || !right || !sums || sums->is_transposed != 0 || session == nullptr) return {};

  product.library = "cuBLASLt";
  product.api = &api;
  product.session = session->handle;
  product.matmul = matmul;
  product.left = *left;
  product.right = *right;
  product.sums = *sums;
  product.operation = make_object(api, api.create_operation, api.destroy_operation, compute_type_of(matmul),
                                  code_of(arithmetic_type(matmul.dtype)));
  api.set(api.set_operation, product.operation, TransposeA, right->is_transposed);
  api.set(api.set_operation, product.operation, TransposeB, left->is_transposed);

  Routines routines;
  for (const Suggestion& suggestion : suggestions_for(product)) {
    product.details = fmt::format("{}, algorithm {}", api.version(), routines.size());
    product.algorithm = suggestion.algorithm;
    product.workspace_bytes = suggestion.workspace_bytes;
    if (suggestion.status == 0) routines.push_back(std::make_shared<const Product>(product));
  }
  return routines;
}

}  // namespace fusile::cuda
