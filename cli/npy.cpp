#include "npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "text.h"

namespace fusile::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType dtype;
};

// NumPy saves the bfloat16 of ml_dtypes as two opaque bytes.
constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"b1", DType::Bool},
    {"i1", DType::Int8},
    {"i2", DType::Int16},
    {"i4", DType::Int32},
    {"i8", DType::Int64},
    {"u1", DType::UInt8},
    {"u2", DType::UInt16},
    {"u4", DType::UInt32},
    {"u8", DType::UInt64},
    {"f2", DType::Float16},
    {"V2", DType::BFloat16},
    {"f4", DType::Float32},
    {"f8", DType::Float64},
    {"c8", DType::Complex64},
    {"c16", DType::Complex128},
});

struct Header {
  DType dtype = DType::Float32;
  bool is_big_endian = false;
  bool is_column_major = false;
  std::vector<std::int64_t> shape;
};

/// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (1, 128), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<std::string_view> type;
    std::optional<bool> is_column_major;
    std::optional<std::vector<std::int64_t>> shape;
    require(accept("{"));
    read_items("}", [&] {
      const std::string_view key = read_string();
      require(accept(":"));
      if (key == "descr") {
        if (accept("[")) fail("structured element types are not supported");
        type = read_string();
      } else if (key == "fortran_order") {
        is_column_major = accept("True");
        require(*is_column_major || accept("False"));
      } else {
        require(key == "shape");
        shape = read_shape();
      }
    });
    require(type && !type->empty() && is_column_major && shape);

    const auto* found = std::ranges::find(kTypeCodes, type->substr(1), &TypeCode::code);
    if (found == kTypeCodes.end() || type->find_first_of("<>|=") != 0) {
      fail("the element type \"{}\" is not supported", *type);
    }
    return {found->dtype, type->starts_with('>'), *is_column_major, *shape};
  }

 private:
  static void require(bool condition) {
    if (!condition) fail("the .npy header is damaged");
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    return take(rest_, token);
  }

  template <typename ReadItem>
  void read_items(std::string_view closer, const ReadItem& read_item) {
    while (!accept(closer)) {
      read_item();
      require(accept(",") || rest_.starts_with(closer));
    }
  }

  std::string_view read_string() {
    const char quote = accept("\"") ? '"' : '\'';
    require(quote == '"' || accept("'"));
    const std::size_t end = rest_.find(quote);
    require(end != std::string_view::npos);
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::vector<std::int64_t> read_shape() {
    std::vector<std::int64_t> shape;
    require(accept("("));
    read_items(")", [&] {
      const std::optional<std::int64_t> size = take_count(rest_);
      require(size.has_value());
      shape.push_back(*size);
    });
    return shape;
  }

  std::string_view rest_;
};

std::string_view take_bytes(std::string_view& bytes, std::size_t count) {
  if (count > bytes.size()) fail("the file is cut short or damaged");
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

template <typename Integer>
Integer take_integer(std::string_view& bytes) {
  Integer value = 0;
  take_bytes(bytes, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

void copy_column_major(std::string_view source, const Array& array) {
  const std::vector<std::int64_t>& shape = array.shape();
  const std::int64_t width = bits_of(array.dtype()) / 8;
  for (std::int64_t position = 0; position < array.size(); ++position) {
    std::int64_t rest = position;
    std::int64_t target = 0;
    for (const std::int64_t size : shape) {
      target = (target * size) + (rest % size);
      rest /= size;
    }
    std::memcpy(static_cast<char*>(array.data()) + (target * width), &source[position * width], width);
  }
}

void swap_bytes(const Array& array) {
  const bool is_complex = array.dtype() == DType::Complex64 || array.dtype() == DType::Complex128;
  const std::size_t width = bits_of(array.dtype()) / (is_complex ? 16 : 8);
  char* data = static_cast<char*>(array.data());
  for (std::size_t at = 0; at < array.bytes(); at += width) std::reverse(data + at, data + at + width);
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Array decode_npy(std::string_view bytes) {
  if (!take(bytes, kMagic)) fail("this is not a .npy file");
  const int version = static_cast<unsigned char>(take_bytes(bytes, 2).front());
  if (version < 1 || version > 3) fail("version {} of the .npy format is not supported", version);
  const std::size_t length = version == 1 ? take_integer<std::uint16_t>(bytes) : take_integer<std::uint32_t>(bytes);
  const Header header = HeaderParser(take_bytes(bytes, length)).parse();

  // The header's claim is measured against the file before anything is allocated for it.
  const std::string_view elements = take_bytes(bytes, Array::borrow(bytes.data(), header.dtype, header.shape).bytes());
  Array array(header.dtype, header.shape);
  if (header.is_column_major) {
    copy_column_major(elements, array);
  } else {
    std::ranges::copy(elements, static_cast<char*>(array.data()));
  }
  if (header.is_big_endian) swap_bytes(array);
  return array;
}

std::string encode_npy(const Array& array) {
  const auto* found = std::ranges::find(kTypeCodes, array.dtype(), &TypeCode::dtype);
  if (found == kTypeCodes.end()) fail("a .npy file cannot hold {} elements", name_of(array.dtype()));
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", found->code,
                                   join(array.shape()), array.shape().size() == 1 ? "," : "");

  constexpr std::size_t kAlignment = 64;
  constexpr std::size_t kPreambleBytes = kMagic.size() + 4;
  header.append(kAlignment - 1 - ((kPreambleBytes + header.size()) % kAlignment), ' ').push_back('\n');
  if (header.size() > UINT16_MAX) fail("a .npy file cannot hold an array of rank {}", array.shape().size());

  std::string bytes(kMagic);
  bytes.append({1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8U)});  // Version 1.0.
  bytes.append(header).append(static_cast<const char*>(array.data()), array.bytes());
  return bytes;
}

}  // namespace fusile::cli
