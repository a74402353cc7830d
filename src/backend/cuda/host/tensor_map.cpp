#include "backend/cuda/host/tensor_map.h"

#include <array>
#include <bit>

#include "support/text.h"

namespace fusile::cuda {
namespace {

constexpr std::size_t kMaxTmaAxes = 5;
// CUtensorMapInterleave, CUtensorMapL2promotion and CUtensorMapFloatOOBfill.
constexpr int kNoInterleave = 0;
constexpr int kPromoteTo128Bytes = 2;
constexpr int kFillWithZeros = 0;

/// CUtensorMapDataType. Only a reduction looks at more than the size, and it lacks the narrow signed types.
constexpr int element_type_of(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::Int8:
    case DType::UInt8: return 0;
    case DType::Int16:
    case DType::UInt16: return 1;
    case DType::UInt32: return 2;
    case DType::Int32: return 3;
    case DType::UInt64: return 4;
    case DType::Int64: return 5;
    case DType::Float16: return 6;
    case DType::Float32: return 11;  // TF32, to which TMA rounds as it loads. Only wgmma reads such tiles.
    case DType::Float64: return 8;
    case DType::BFloat16: return 9;
    default: FUSILE_UNREACHABLE();
  }
}

/// CUtensorMapSwizzle counts 0, 32, 64 and 128 bytes from zero.
constexpr int swizzle_of(int bytes) { return static_cast<int>(std::bit_width(static_cast<unsigned>(bytes) / 32)); }

using EncodeIm2col = Status(EncodedTensorMap*, int element_type, unsigned rank, void* address,
                            const std::uint64_t* extents, const std::uint64_t* stride_bytes, const int* lower_corner,
                            const int* upper_corner, unsigned channels, unsigned pixels, const unsigned* steps,
                            int interleave, int swizzle, int l2_promotion, int fill);

EncodeIm2col* im2col_encoder() {
  static EncodeIm2col* const kEncoder = driver().library.find("cuTensorMapEncodeIm2col");
  return kEncoder;
}

}  // namespace

EncodedTensorMap encode(const TensorMap& map, DType dtype, void* address, std::span<const i64> sizes) {
  const std::size_t rank = map.axes.size();
  FUSILE_ASSERT(rank >= 1 && rank <= kMaxTmaAxes);
  const auto element_bytes = static_cast<i64>(bytes_of(dtype));
  std::array<std::uint64_t, kMaxTmaAxes> extents{};
  std::array<std::uint64_t, kMaxTmaAxes> stride_bytes{};
  std::array<unsigned, kMaxTmaAxes> box{};
  std::array<unsigned, kMaxTmaAxes> steps{};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    extents.at(axis) = evaluate(map.axes[axis].extent, sizes);
    stride_bytes.at(axis) = evaluate(map.axes[axis].stride, sizes) * element_bytes;
    box.at(axis) = map.axes[axis].box;
    steps.at(axis) = map.axes[axis].step;
  }
  void* start = static_cast<std::byte*>(address) + (evaluate(map.offset, sizes) * element_bytes);

  EncodedTensorMap encoded{};
  std::array<int, kMaxTmaAxes> lower_corner{};
  std::array<int, kMaxTmaAxes> upper_corner{};
  for (std::size_t axis = 1; axis + 1 < rank; ++axis) {
    lower_corner.at(axis - 1) = static_cast<int>(evaluate(map.axes[axis].lower_corner, sizes));
    upper_corner.at(axis - 1) = static_cast<int>(evaluate(map.axes[axis].upper_corner, sizes));
  }
  const int type = element_type_of(dtype);
  const int swizzle = swizzle_of(map.swizzle_bytes);
  // The driver takes no stride for the first axis.
  const Status status =
      map.is_im2col
          ? im2col_encoder()(&encoded, type, rank, start, extents.data(), &stride_bytes[1], lower_corner.data(),
                             upper_corner.data(), box[0], box[1], steps.data(), kNoInterleave, swizzle,
                             kPromoteTo128Bytes, kFillWithZeros)
          : driver().encode_tensor_map(&encoded, type, rank, start, extents.data(), &stride_bytes[1], box.data(),
                                       steps.data(), kNoInterleave, swizzle, kPromoteTo128Bytes, kFillWithZeros);
  if (status != Status::Success) {
    const auto text = [&](const auto& values) {
      return join(std::span(values).first(rank), ", ", [](auto value) { return std::to_string(value); });
    };
    driver().check(status,
                   fmt::format("describe a {} tensor at {} of [{}], with strides of [{}] bytes and boxes of [{}]",
                               name_of(dtype), start, text(extents), text(stride_bytes), text(box)));
  }
  return encoded;
}

}  // namespace fusile::cuda
