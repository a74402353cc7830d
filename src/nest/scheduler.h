// What the planner asks of a back end: how long some nests would take as one launch, or why they cannot run.
#pragma once

#include <span>
#include <variant>

#include "nest/loop_work.h"
#include "nest/refusal.h"

namespace fusile {

/// What is known of a tensor that a nest loads or stores.
struct TensorFacts {
  DType dtype = DType::Float32;
  Expr elements;
  /// Known when the model is loaded, so that it can be packed then.
  bool is_constant = false;

  [[nodiscard]] double bytes(const Setting& setting) const {
    return setting.count(elements) * static_cast<double>(bytes_of(dtype));
  }
};

/// By `Term::tensor` and `Store::tensor`.
using TensorTable = std::span<const TensorFacts>;

struct Estimate {
  /// With the launch.
  double us = 0;
  /// The same if nothing overlapped, and nothing waited. It tells apart merges whose work would be hidden either way.
  double serial_us = 0;
  /// To and from memory or the shared cache.
  double bytes = 0;
  double flops = 0;
};

/// It may remember what it has worked out, so one thread uses it at a time.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  /// The nests have their roles and stages, but are not lowered: their axes are in any order, and no weight is packed.
  /// Those of a single primitive are never refused.
  [[nodiscard]] virtual std::variant<Estimate, Refusal> estimate(std::span<const Nest> nests, TensorTable tensors,
                                                                 const Setting& setting) = 0;

  /// In microseconds for each element: what it would rather spend on indexing than store a tensor between two maps.
  [[nodiscard]] virtual double price_of_relayed_element(const Target& /*target*/) const { return 0; }
  /// Likewise, but in all: what it would rather spend than store a tensor between two passes over the same rows.
  [[nodiscard]] virtual double price_of_relayed_rows(const Target& /*target*/) const { return 0; }
};

}  // namespace fusile
