// How a model is compiled.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace fusile {

/// The sizes that a dimension will take, both ends included. A single size pins it.
struct SizeRange {
  SizeRange(std::int64_t size) : min(size), max(size) {}
  SizeRange(std::int64_t min, std::int64_t max) : min(min), max(max) {}

  std::int64_t min;
  std::int64_t max;
};

/// What the operands of matrix products and convolutions are rounded to. Sums stay in float32.
enum class Precision : std::uint8_t {
  Full,
  TFloat32,  ///< 11 significant bits, on a device that is faster for it; else as `Full`.
  BFloat16,
  Float16,
};

/// What the constant weights of matrix products are rounded to, at load.
enum class Quantize : std::uint8_t {
  None,
  Int8,  ///< With a scale for each column.
  Int4,  ///< With a scale for each block of 32 weights in a column.
};

/// On each fused kernel; 0 leaves a limit to the device. A primitive that exceeds one by itself still gets its kernel.
struct Limits {
  std::int64_t operations = 0;  ///< Primitives other than views.
  std::int64_t inputs = 0;      ///< Tensors read.
  std::int64_t bindings = 0;    ///< Tensors read or written.
  /// The steps that the planner may take for one variant. When they run out, it fuses no further.
  std::int64_t work = 0;
};

/// In fusile/extensions.h.
struct Extensions;

struct Options {
  /// "cpu", "cuda[:N]", "webgpu[:N]" or "auto"; or "reference", the slow interpreter that `check` compares with.
  std::string device = "cpu";
  /// The CPU threads that one run may use; 0 for all that the process has.
  int threads = 0;
  /// By input name: pinned sizes, which become constants in the kernels, or ranges for `prepare`.
  std::map<std::string, std::vector<SizeRange>, std::less<>> shapes;
  /// The values to return, in place of an ONNX model's own outputs. Any tensor of its main graph may be named.
  std::vector<std::string> outputs;
  /// Without fusion, each primitive other than a view is a launch of its own.
  bool fuse = true;
  /// On a GPU, times the ways to run each kernel, for the sizes that first need it, and keeps the fastest.
  bool tune = false;
  /// Whether tuning may give a product to cuBLASLt or cuDNN, where they are installed.
  bool libraries = true;
  Precision precision = Precision::Full;
  Quantize quantize = Quantize::None;
  Limits limits;
  /// The bytes that one run may take for intermediate tensors. Weights, inputs and outputs do not count.
  std::optional<std::int64_t> memory_limit;
  /// Set for a model that runs with an `Allocator`: the inputs whose memory returns to it after their last use.
  std::optional<std::vector<std::string>> freed_inputs;
  std::shared_ptr<const Extensions> extensions;
  /// Runs the machine code of a saved file that another user or machine wrote. Trust such a file like a program.
  bool trusted = false;
  /// Maps the model's files in place of reading them. They must then not change while the model lives.
  bool map_files = false;
};

}  // namespace fusile
