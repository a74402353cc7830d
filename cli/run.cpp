#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

#include "commands.h"
#include "files.h"
#include "npy.h"
#include "npz.h"
#include "text.h"

namespace fusile::cli {
namespace {

constexpr std::int64_t kElementsShown = 6;

template <typename T>
T element_at(const Array& array, std::int64_t position) {
  T value;
  std::memcpy(&value, static_cast<const char*>(array.data()) + (position * sizeof(T)), sizeof(T));
  return value;
}

double from_float16(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1f;
  const int fraction = bits & 0x3ff;
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(0x400 + fraction, exponent - 25);
  if (exponent == 0x1f) magnitude = fraction == 0 ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

std::string element_text(const Array& array, std::int64_t at) {
  const auto real = [](double value) { return fmt::format("{:.6g}", value); };
  const auto complex = [](auto value) { return fmt::format("{:.6g}{:+.6g}j", value.real(), value.imag()); };
  switch (array.dtype()) {
    case DType::Bool: return element_at<std::uint8_t>(array, at) != 0 ? "true" : "false";
    case DType::Int8: return std::to_string(element_at<std::int8_t>(array, at));
    case DType::Int16: return std::to_string(element_at<std::int16_t>(array, at));
    case DType::Int32: return std::to_string(element_at<std::int32_t>(array, at));
    case DType::Int64: return std::to_string(element_at<std::int64_t>(array, at));
    case DType::UInt8: return std::to_string(element_at<std::uint8_t>(array, at));
    case DType::UInt16: return std::to_string(element_at<std::uint16_t>(array, at));
    case DType::UInt32: return std::to_string(element_at<std::uint32_t>(array, at));
    case DType::UInt64: return std::to_string(element_at<std::uint64_t>(array, at));
    case DType::Float16: return real(from_float16(element_at<std::uint16_t>(array, at)));
    case DType::BFloat16: return real(std::bit_cast<float>(std::uint32_t{element_at<std::uint16_t>(array, at)} << 16));
    case DType::Float32: return real(element_at<float>(array, at));
    case DType::Float64: return real(element_at<double>(array, at));
    case DType::Complex64: return complex(element_at<std::complex<float>>(array, at));
    case DType::Complex128: return complex(element_at<std::complex<double>>(array, at));
    default: return "?";
  }
}

void print_summary(const std::string& name, const Array& array) {
  fmt::print("{}: {}[{}] ", name, name_of(array.dtype()), join(array.shape()));
  for (std::int64_t at = 0; at < std::min(array.size(), kElementsShown); ++at) {
    fmt::print(" {}", element_text(array, at));
  }
  fmt::print("{}\n", array.size() > kElementsShown ? " ..." : "");
}

void print_output(const TensorInfo& info, const NamedArrays& outputs) {
  const auto name_at = [&](int item) { return info.is_sequence ? fmt::format("{}[{}]", info.name, item) : info.name; };
  if (!outputs.contains(name_at(0))) fmt::print("{}: empty\n", info.name);
  for (int item = 0; (item == 0 || info.is_sequence) && outputs.contains(name_at(item)); ++item) {
    print_summary(name_at(item), outputs.at(name_at(item)));
  }
}

}  // namespace

void run_command(const Job& job, const std::string& output_path) {
  const Model model = load_model(job);
  require_free(output_path, job, model);
  const bool as_npy = output_path.ends_with(".npy");
  if (as_npy && model.outputs().size() != 1) {
    fail("the model has {} outputs, so -o needs a .npz file, not {}", model.outputs().size(), output_path);
  }
  const NamedArrays outputs = with_inputs(job, model, [&](const NamedArrays& inputs) { return model.run(inputs); });
  if (output_path.empty()) {
    for (const TensorInfo& info : model.outputs()) print_output(info, outputs);
  } else if (as_npy && outputs.size() != 1) {
    fail("the output holds {} tensors, so -o needs a .npz file, not {}", outputs.size(), output_path);
  } else {
    write_file(output_path, as_npy ? encode_npy(outputs.begin()->second) : encode_npz(outputs));
  }
}

}  // namespace fusile::cli
