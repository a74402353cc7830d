#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fusile/dtype.h"
#include "fusile/error.h"

namespace fusile {

/// One way to run a kernel, as tuning found it.
struct Trial {
  std::string description;
  double us = 0;
  bool agrees = true;  ///< With the results of the untuned kernel. If not, it cannot win.
  bool chosen = false;
};

/// A tensor in memory that a kernel reads or writes.
struct TensorReport {
  std::string name;  ///< Of the input, the output, or else the node that computes it.
  std::string role;  ///< "input", "constant", "temporary" or "output".
  DType dtype = DType::Float32;
  std::vector<std::int64_t> shape;
  std::optional<int> writer;  ///< The position in `Report::kernels` of the kernel that writes it, if one does.
};

/// One launch of the compiled program.
struct KernelReport {
  std::string kind;                ///< "map", "reduce", "scan", "sort", "fft", "contract", "chain", "segment", "fold".
  std::string description;         ///< Its main steps for people, such as "GEMM + bias + GELU".
  std::vector<std::string> nodes;  ///< The model's own names for what the kernel computes.
  std::int64_t bytes = 0;          ///< Read from and written to memory.
  std::int64_t flops = 0;
  double estimated_us = 0;
  double estimated_speedup = 1;  ///< Against one launch for each of its primitives.
  std::string source;            ///< The generated code, if it was asked for.
  std::string library;           ///< Such as "cuBLASLt", if tuning gave the product to a library.
  std::vector<Trial> trials;     ///< If tuning had a choice. The first is the untuned kernel.
  /// The branches and loops around it, from the outermost, such as `Loop "decode"`.
  std::vector<std::string> scope;

  std::vector<std::string> operators;      ///< Of each of `nodes`, such as "MatMul".
  std::vector<std::pair<int, int>> edges;  ///< Positions in `nodes`: the second uses the value of the first.
  std::vector<TensorReport> reads;
  std::vector<TensorReport> writes;
  int code = 0;         ///< Launches with the same number share their compiled code.
  double floor_us = 0;  ///< Its products at the device's peak rate or, if that takes longer, its bytes.

  std::optional<double> measured_us;  ///< Of one launch, if a profile was asked for and the run came this way.
  std::int64_t launches = 1;          ///< In the run that was profiled; a loop repeats them.
};

/// Two neighbouring kernels that stayed apart.
struct MissedFusion {
  std::vector<std::string> nodes;  ///< The producer and its consumer.
  std::string reason;
  std::string hint;
  std::vector<int> kernels;  ///< The positions of the two in `Report::kernels`; empty at a branch or a loop.
};

/// What a profile found for the run as a whole.
struct Profile {
  double run_us = 0;      ///< One call of `Model::run`, with any copies to and from the device.
  double kernels_us = 0;  ///< The sum over its launches.
  /// The part of `kernels_us`, from 0 to 1, in kernels whose estimate is within a factor of 2 of their measured time.
  double well_estimated = 0;
};

/// What Fusile fused for one set of input sizes, and what it did not.
struct Report {
  std::vector<KernelReport> kernels;
  std::vector<MissedFusion> missed;
  std::int64_t unfused_launches = 0;
  std::int64_t unfused_bytes = 0;
  std::vector<std::string> notes;  ///< Such as an optimisation that ran out of its work budget.
  std::string device;              ///< As `Options::device` takes it.
  std::optional<Profile> profile;
};

/// The report as a table for people.
FUSILE_API std::string to_string(const Report& report);
FUSILE_API std::string to_json(const Report& report);
/// One self-contained page that draws the graph, grouped by kernel.
FUSILE_API std::string to_html(const Report& report, std::string_view title = "Fusile");

/// How far a compiled value lies from the reference interpreter's.
struct Difference {
  std::string name;           ///< A model output, or the node that a kernel wrote.
  double relative_error = 0;  ///< ‖value − reference‖ / ‖reference‖; infinite where NaNs or infinities differ.
  double tolerance = 0;       ///< What the element type allows; zero for integers.
};

struct CheckResult {
  struct FirstDifference {
    int kernel = 0;  ///< The position in `Report::kernels`.
    Difference difference;
  };

  bool passed = true;  ///< Whether every output is within its tolerance.
  std::vector<Difference> outputs;
  std::optional<FirstDifference> first_difference;  ///< Set when the check did not pass.
};

}  // namespace fusile
