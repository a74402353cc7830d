#include "frontend/onnx/wire.h"

#include <algorithm>
#include <bit>

namespace fusile::onnx {
namespace {

using WireType = protozero::pbf_wire_type;

bool is_utf8(std::span<const std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    const auto lead = std::to_integer<unsigned char>(bytes[at++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4 || at + length - 1 > bytes.size()) return false;
    unsigned code = lead & (0x7fU >> length);
    for (int i = 1; i < length; ++i) {
      const auto continuation = std::to_integer<unsigned char>(bytes[at++]);
      if (std::countl_one(continuation) != 1) return false;
      code = (code << 6U) | (continuation & 0x3fU);
    }
    const unsigned least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
    if (code < least || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return false;
  }
  return true;
}

template <typename T, typename Range>
void append(std::vector<T>& values, const Range& packed) {
  for (const T value : packed) values.push_back(value);
}

}  // namespace

Message::Message(std::span<const std::byte> bytes)
    : reader_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}

bool Message::is_packed() const { return reader_.wire_type() == WireType::length_delimited; }

void Message::expect(WireType type) const {
  if (reader_.wire_type() != type) throw Malformed(fmt::format("field {} has the wrong wire type", field()));
}

i64 Message::integer() {
  expect(WireType::varint);
  return reader_.get_int64();
}

float Message::real() {
  expect(WireType::fixed32);
  return reader_.get_float();
}

std::span<const std::byte> Message::bytes() {
  expect(WireType::length_delimited);
  const protozero::data_view view = reader_.get_view();
  return std::as_bytes(std::span(view.data(), view.size()));
}

std::string Message::text() {
  const std::span<const std::byte> encoded = bytes();
  if (!is_utf8(encoded)) throw Malformed("a string is not UTF-8");
  return std::string(as_characters(encoded));
}

void Message::append_integers(std::vector<i64>& values) {
  if (is_packed()) {
    append(values, reader_.get_packed_int64());
  } else {
    values.push_back(integer());
  }
}

void Message::append_floats(std::vector<float>& values) {
  if (is_packed()) {
    append(values, reader_.get_packed_float());
  } else {
    values.push_back(real());
  }
}

void Message::append_doubles(std::vector<double>& values) {
  if (is_packed()) {
    append(values, reader_.get_packed_double());
  } else {
    expect(WireType::fixed64);
    values.push_back(reader_.get_double());
  }
}

}  // namespace fusile::onnx
