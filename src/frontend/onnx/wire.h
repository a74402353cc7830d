// Protobuf's wire format. protozero asserts where a field has the wrong wire type; this reader throws instead.
#pragma once

#include <cstddef>
#include <protozero/pbf_reader.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/arithmetic.h"

namespace fusile::onnx {

/// The bytes are no protobuf message of the expected kind.
class Malformed : public Error {
 public:
  using Error::Error;
};

inline std::string_view as_characters(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// A cursor over the fields of one message. After `next`, call exactly one of the functions that consume the field.
class Message {
 public:
  explicit Message(std::span<const std::byte> bytes);

  bool next() { return reader_.next(); }
  /// Skips all other fields.
  bool next(unsigned field) { return reader_.next(field); }
  [[nodiscard]] unsigned field() const { return reader_.tag(); }

  void skip() { reader_.skip(); }
  i64 integer();
  float real();
  std::span<const std::byte> bytes();
  Message message() { return Message(bytes()); }
  /// Checked to be UTF-8, because names end up in messages, reports and Python strings.
  std::string text();

  /// Repeated numbers may come packed or one by one.
  void append_integers(std::vector<i64>& values);
  void append_floats(std::vector<float>& values);
  void append_doubles(std::vector<double>& values);

 private:
  [[nodiscard]] bool is_packed() const;
  void expect(protozero::pbf_wire_type type) const;

  protozero::pbf_reader reader_;
};

}  // namespace fusile::onnx
