#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fusile/error.h"

namespace fusile {

/// One way to run a kernel, as tuning found it.
struct Trial {
  std::string description;
  double us = 0;
  bool agrees = true;  ///< With the results of the untuned kernel. If not, it cannot win.
  bool chosen = false;
};

/// One launch of the compiled program.
struct KernelReport {
  std::string kind;                ///< "map", "reduce", "scan", "contract" or "chain".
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
};

/// Two neighbouring kernels that stayed apart.
struct MissedFusion {
  std::vector<std::string> nodes;  ///< The producer and its consumer.
  std::string reason;
  std::string hint;
};

/// What Fusile fused for one set of input sizes, and what it did not.
struct Report {
  std::vector<KernelReport> kernels;
  std::vector<MissedFusion> missed;
  std::int64_t unfused_launches = 0;
  std::int64_t unfused_bytes = 0;
  std::vector<std::string> notes;  ///< Such as an optimisation that ran out of its work budget.
};

/// The report as a table for people.
FUSILE_API std::string to_string(const Report& report);
FUSILE_API std::string to_json(const Report& report);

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
