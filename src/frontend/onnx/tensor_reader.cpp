#include "frontend/onnx/tensor_reader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "support/dtype.h"
#include "support/scalar.h"
#include "support/text.h"

namespace fusile::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors in little-endian order");

// A sparse tensor of a few bytes may stand for a dense one of any size.
constexpr std::size_t kMostFilledBytes = std::size_t{1} << 30U;

struct ElementType {
  std::string_view name;
  std::optional<DType> computable;
  std::optional<DType> packed;
};

// By TensorProto.DataType.
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"undefined"},
    {"float32", DType::Float32},
    {"uint8", DType::UInt8},
    {"int8", DType::Int8},
    {"uint16", DType::UInt16},
    {"int16", DType::Int16},
    {"int32", DType::Int32},
    {"int64", DType::Int64},
    {"string"},
    {"bool", DType::Bool},
    {"float16", DType::Float16},
    {"float64", DType::Float64},
    {"uint32", DType::UInt32},
    {"uint64", DType::UInt64},
    {"complex64", DType::Complex64},
    {"complex128", DType::Complex128},
    {"bfloat16", DType::BFloat16},
    {"float8_e4m3fn", std::nullopt, DType::Float8E4M3FN},
    {"float8_e4m3fnuz", std::nullopt, DType::Float8E4M3FNUZ},
    {"float8_e5m2", std::nullopt, DType::Float8E5M2},
    {"float8_e5m2fnuz", std::nullopt, DType::Float8E5M2FNUZ},
    {"uint4", std::nullopt, DType::UInt4},
    {"int4", std::nullopt, DType::Int4},
    {"float4_e2m1fn", std::nullopt, DType::Float4E2M1},
    {"float8_e8m0fnu", std::nullopt, DType::Float8E8M0},
    {"uint2", std::nullopt, DType::UInt2},
    {"int2", std::nullopt, DType::Int2},
    {"float6_e2m3fn", std::nullopt, DType::Float6E2M3},
    {"float6_e3m2fn", std::nullopt, DType::Float6E3M2},
});

ElementType element_type(i64 code) {
  return code >= 0 && code < std::ssize(kElementTypes) ? kElementTypes.at(code) : ElementType{"unknown"};
}

using Entries = std::map<std::string, std::span<const std::byte>>;

std::size_t parse_count(const Entries& entries, const std::string& key, std::size_t fallback) {
  const auto entry = entries.find(key);
  if (entry == entries.end()) return fallback;
  const std::string_view text = as_characters(entry->second);
  std::size_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("the {} of its external data is \"{}\", which is no number of bytes", key, text);
  }
  return count;
}

ExternalReference reference_in(const Entries& entries, const std::string& tensor, std::size_t expected) {
  const auto text_of = [&](const std::string& key) {
    return entries.contains(key) ? entries.at(key) : std::span<const std::byte>();
  };
  if (text_of("location").empty()) fail("its external data has no location");
  return {.tensor = tensor,
          .location = std::string(as_characters(text_of("location"))),
          .offset = parse_count(entries, "offset", 0),
          .bytes = parse_count(entries, "length", expected),
          .offset_text = text_of("offset")};
}

void require_count(std::size_t listed, const std::vector<i64>& shape, i64 count) {
  if (std::cmp_not_equal(listed, count))
    fail("its shape {} needs {} elements, but it has {}", shape_text(shape), count, listed);
}

/// Keeps the low bytes of each number, which for the 16-bit floats are their bits.
template <typename T>
Array pack(const std::vector<T>& numbers, DType dtype, const std::vector<i64>& shape, i64 count) {
  require_count(numbers.size(), shape, count);
  const Array array(dtype, shape);
  const std::size_t width = bytes_of(part_type(dtype));
  for (i64 i = 0; i < count; ++i) {
    const T number = dtype == DType::Bool ? static_cast<T>(numbers[i] != 0) : numbers[i];
    std::memcpy(static_cast<std::byte*>(array.data()) + (i * width), &number, width);
  }
  return array;
}

/// These alone are listed one by one, though they are stored as a stream of bits.
Array pack_six_bits(const std::vector<i64>& codes, const std::vector<i64>& shape, i64 count) {
  require_count(codes.size(), shape, count);
  std::vector<i64> bytes(ceil_divide(count * 6, 8));
  for (i64 bit = 0; bit < count * 6; ++bit) bytes[bit / 8] |= ((codes[bit / 6] >> (bit % 6)) & 1) << (bit % 8);
  return pack(bytes, DType::UInt8, {std::ssize(bytes)}, std::ssize(bytes));
}

i64 count_of(const std::vector<i64>& shape) {
  i64 count = 1;
  // Even where another size is zero, so that no product of some of them overflows.
  i64 bound = 1;
  for (const i64 size : shape) {
    if (size < 0) fail("its shape {} has a negative size", shape_text(shape));
    count = checked_multiply(count, size);
    bound = checked_multiply(bound, std::max<i64>(size, 1));
  }
  return count;
}

/// The row-major position of each value, from a vector of such, or a matrix of coordinates.
std::vector<i64> sparse_positions(const Array& indices, const std::vector<i64>& shape, i64 values) {
  const std::vector<i64> extents = indices.shape().size() == 1 ? std::vector{count_of(shape)} : shape;
  if (indices.dtype() != DType::Int64 || indices.size() != values * std::ssize(extents)) {
    fail("indices {}{} do not fit its {} values", name_of(indices.dtype()), shape_text(indices.shape()), values);
  }
  std::vector<i64> positions(values);
  i64 next = 0;
  for (i64& position : positions) {
    for (const i64 extent : extents) {
      const i64 index = std::get<i64>(read_element(indices, next++));
      if (index < 0 || index >= extent) fail("its index {} is out of range for {}", index, shape_text(shape));
      position = (position * extent) + index;
    }
  }
  return positions;
}

}  // namespace

std::pair<std::string, std::span<const std::byte>> read_entry(Message message) {
  std::string key;
  std::span<const std::byte> value;
  while (message.next()) {
    switch (message.field()) {
      case 1: key = message.text(); break;
      case 2: value = message.bytes(); break;
      default: message.skip();
    }
  }
  return {key, value};
}

DType computable_type(i64 code, std::string_view what) {
  const ElementType type = element_type(code);
  if (code == 0) fail("{} has no element type", what);
  if (!type.computable) fail("{} has the element type {} ({}), which is not supported", what, type.name, code);
  return *type.computable;
}

std::optional<DType> packed_type(i64 code) { return element_type(code).packed; }

struct TensorReader::Fields {
  std::vector<i64> shape;
  std::optional<std::span<const std::byte>> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<i64> integers;
  bool is_external = false;
  Entries external;
};

TensorProto TensorReader::read(Message message) {
  TensorProto tensor;
  Fields fields;
  while (message.next()) {
    switch (message.field()) {
      case 1: message.append_integers(fields.shape); break;
      case 2: tensor.data_type = message.integer(); break;
      case 4: message.append_floats(fields.floats); break;
      case 5:  // int32_data
      case 7:  // int64_data
      case 11: message.append_integers(fields.integers); break;
      case 8: tensor.name = message.text(); break;
      case 9: fields.raw = message.bytes(); break;
      case 10: message.append_doubles(fields.doubles); break;
      case 13: {
        const auto [key, value] = read_entry(message.message());
        fields.external[key] = value;
        break;
      }
      case 14: fields.is_external = message.integer() == 1; break;
      default: message.skip();
    }
  }
  tensor.shape = fields.shape;
  try {
    const ElementType type = element_type(tensor.data_type);
    if (const auto dtype = type.computable ? type.computable : type.packed)
      tensor.array = array_of(fields, tensor.name, *dtype);
  } catch (const Error& error) {
    fail("tensor \"{}\": {}", tensor.name, error.what());
  }
  return tensor;
}

TensorProto TensorReader::read_sparse(Message message) {
  TensorProto tensor;
  std::optional<Array> indices;
  std::vector<i64> shape;
  while (message.next()) {
    switch (message.field()) {
      case 1: tensor = read(message.message()); break;
      case 2: indices = read(message.message()).array; break;
      case 3: message.append_integers(shape); break;
      default: message.skip();
    }
  }
  if (!missing_.empty()) return tensor;
  try {
    const DType dtype = computable_type(tensor.data_type, "it");
    const Array values = tensor.array.value();
    const std::size_t bytes = bytes_of(dtype, count_of(shape));
    filled_bytes_ += bytes;
    if (filled_bytes_ > kMostFilledBytes)
      fail("with their zeros, sparse tensors may take {} bytes in all", kMostFilledBytes);
    const std::vector<i64> positions =
        sparse_positions(indices.value_or(Array(DType::Int64, {0})), shape, values.size());
    auto* dense = static_cast<std::byte*>(tensor.array.emplace(dtype, shape).data());
    std::fill_n(dense, bytes, std::byte{0});
    for (i64 i = 0; i < values.size(); ++i) {
      std::copy_n(static_cast<const std::byte*>(values.data()) + bytes_of(dtype, i), bytes_of(dtype),
                  dense + bytes_of(dtype, positions[i]));
    }
  } catch (const Error& error) {
    fail("sparse tensor \"{}\": {}", tensor.name, error.what());
  }
  tensor.shape = shape;
  return tensor;
}

std::optional<Array> TensorReader::array_of(const Fields& fields, const std::string& name, DType dtype) {
  const i64 count = count_of(fields.shape);
  const i64 size = ceil_divide(checked_multiply(count, bits_of(dtype)) / 2, 4);
  const DType kept = is_packed(dtype) ? DType::UInt8 : dtype;
  const std::vector<i64> shape = is_packed(dtype) ? std::vector{size} : fields.shape;
  if (fields.is_external || fields.raw) {
    const std::optional<ExternalReference> reference =
        fields.is_external ? std::optional(reference_in(fields.external, name, size)) : std::nullopt;
    if (const std::size_t bytes = reference ? reference->bytes : fields.raw->size(); std::cmp_not_equal(bytes, size)) {
      fail("{}{} needs {} bytes, but it has {}", name_of(dtype), shape_text(fields.shape), size, bytes);
    }
    const std::optional<SharedBytes> stored =
        reference ? external_bytes(*reference) : SharedBytes{*fields.raw, files_.at("").owner};
    if (!stored) return std::nullopt;
    return count == 0 ? Array(kept, shape) : Array::borrow(stored->bytes.data(), kept, shape, stored->owner);
  }
  const i64 parts = is_complex(dtype) ? 2 * count : count;
  if (part_type(dtype) == DType::Float32) return pack(fields.floats, dtype, shape, parts);
  if (part_type(dtype) == DType::Float64) return pack(fields.doubles, dtype, shape, parts);
  if (bits_of(dtype) == 6) return pack_six_bits(fields.integers, fields.shape, count);
  // Of other packed types, each number is a whole byte of elements.
  return pack(fields.integers, kept, shape, is_packed(dtype) ? size : count);
}

std::optional<SharedBytes> TensorReader::external_bytes(const ExternalReference& reference) {
  const auto file = files_.find(reference.location);
  if (file == files_.end()) {
    missing_.push_back(reference);
    return std::nullopt;
  }
  reference.require_inside(file->second.bytes.size());
  return SharedBytes{file->second.bytes.subspan(reference.offset, reference.bytes), file->second.owner};
}

}  // namespace fusile::onnx
