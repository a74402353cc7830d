#include "onnx/tensor_reader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "support/dtype.h"
#include "support/text.h"

namespace fusile::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors in little-endian order");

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
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::BFloat16},
    {"float8_e4m3fn", std::nullopt, DType::Float8E4M3FN},
    {"float8_e4m3fnuz", std::nullopt, DType::Float8E4M3FNUZ},
    {"float8_e5m2", std::nullopt, DType::Float8E5M2},
    {"float8_e5m2fnuz", std::nullopt, DType::Float8E5M2FNUZ},
    {"uint4", std::nullopt, DType::UInt4},
    {"int4", std::nullopt, DType::Int4},
    {"float4_e2m1"},
    {"float8_e8m0"},
    {"uint2", std::nullopt, DType::UInt2},
    {"int2", std::nullopt, DType::Int2},
    {"float6_e2m3"},
    {"float6_e3m2"},
});

ElementType element_type(i64 code) {
  return code >= 0 && code < std::ssize(kElementTypes) ? kElementTypes.at(code) : ElementType{"unknown"};
}

std::size_t parse_count(const std::map<std::string, std::string>& entries, const std::string& key,
                        std::size_t fallback) {
  const auto entry = entries.find(key);
  if (entry == entries.end()) return fallback;
  const std::string& text = entry->second;
  std::size_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("the {} of its external data is \"{}\", which is no number of bytes", key, text);
  }
  return count;
}

void read_entry(Message message, std::map<std::string, std::string>& entries) {
  std::string key;
  std::string value;
  while (message.next()) {
    switch (message.field()) {
      case 1: key = message.text(); break;
      case 2: value = message.text(); break;
      default: message.skip();
    }
  }
  entries[key] = value;
}

/// Keeps the low bytes of each number, which for the 16-bit floats are their bits.
template <typename T>
Array pack(const std::vector<T>& numbers, DType dtype, const std::vector<i64>& shape, i64 count) {
  if (std::ssize(numbers) != count) {
    fail("its shape {} needs {} elements, but it has {}", shape_text(shape), count, numbers.size());
  }
  const Array array(dtype, shape);
  const std::size_t width = bytes_of(dtype);
  for (i64 i = 0; i < count; ++i) {
    const T number = dtype == DType::Bool ? static_cast<T>(numbers[i] != 0) : numbers[i];
    std::memcpy(static_cast<std::byte*>(array.data()) + (i * width), &number, width);
  }
  return array;
}

}  // namespace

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
  std::map<std::string, std::string> external;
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
      case 13: read_entry(message.message(), fields.external); break;
      case 14: fields.is_external = message.integer() == 1; break;
      default: message.skip();
    }
  }
  try {
    if (const auto dtype = element_type(tensor.data_type).computable) tensor.array = array_of(fields, *dtype);
    if (const auto dtype = packed_type(tensor.data_type)) tensor.array = array_of(fields, *dtype);
  } catch (const Error& error) {
    fail("tensor \"{}\": {}", tensor.name, error.what());
  }
  return tensor;
}

std::vector<FileStamp> TensorReader::files() const {
  std::vector<FileStamp> stamps;
  if (model_file_.file) stamps.push_back(*model_file_.file);
  for (const auto& [location, mapped] : external_files_) {
    if (mapped.file) stamps.push_back(*mapped.file);
  }
  return stamps;
}

Array TensorReader::array_of(const Fields& fields, DType dtype) {
  const std::vector<i64>& shape = fields.shape;
  i64 count = 1;
  for (const i64 size : shape) {
    if (size < 0) fail("its shape {} has a negative size", shape_text(shape));
    count = checked_multiply(count, size);
  }
  if (fields.is_external || fields.raw) {
    const std::size_t expected = bytes_of(dtype, count);
    const SharedBytes stored =
        fields.is_external ? external_bytes(fields.external, expected) : SharedBytes{*fields.raw, model_file_.owner};
    if (stored.bytes.size() != expected) {
      fail("{}{} needs {} bytes, but it has {}", name_of(dtype), shape_text(shape), expected, stored.bytes.size());
    }
    return count == 0 ? Array(dtype, shape) : Array::borrow(stored.bytes.data(), dtype, shape, stored.owner);
  }
  if (dtype == DType::Float32) return pack(fields.floats, dtype, shape, count);
  if (dtype == DType::Float64) return pack(fields.doubles, dtype, shape, count);
  if (bits_of(dtype) < 8) {  // Each number is a whole byte of elements.
    const auto size = static_cast<i64>(bytes_of(dtype, count));
    const auto bytes = std::make_shared<Array>(pack(fields.integers, DType::UInt8, {size}, size));
    return Array::borrow(bytes->data(), dtype, shape, bytes);
  }
  return pack(fields.integers, dtype, shape, count);
}

SharedBytes TensorReader::external_bytes(const std::map<std::string, std::string>& entries, std::size_t expected) {
  const auto location = entries.find("location");
  if (location == entries.end()) fail("its external data has no location");
  const SharedBytes& file = external_file(location->second);
  const std::size_t offset = parse_count(entries, "offset", 0);
  const std::size_t length = parse_count(entries, "length", expected);
  if (offset > file.bytes.size() || length > file.bytes.size() - offset) {
    fail("its external data, {} bytes at offset {}, lies outside \"{}\", which has {} bytes", length, offset,
         location->second, file.bytes.size());
  }
  return {file.bytes.subspan(offset, length), file.owner};
}

const SharedBytes& TensorReader::external_file(const std::string& location) {
  if (const auto known = external_files_.find(location); known != external_files_.end()) return known->second;
  if (!folder_) fail("its external data \"{}\" cannot be found from bytes; load the model by its path", location);
  // The path is judged as written, not as resolved: the Hugging Face cache keeps each file behind a symbolic link.
  const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    fail("its external data \"{}\" must lie inside the model's folder", location);
  }
  return external_files_.emplace(location, map_file(*folder_ / relative)).first->second;
}

}  // namespace fusile::onnx
