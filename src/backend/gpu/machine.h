// What a kind of GPU gives the schedules: a printer for their operations, and its intrinsics.
#pragma once

#include "backend/gpu/part.h"

namespace fusile {

class Machine {
 public:
  virtual ~Machine() = default;

  [[nodiscard]] virtual const Dialect& dialect() const = 0;

  // Rows.
  [[nodiscard]] virtual Schedule map(const Task& task, const std::vector<int>& stores) const = 0;
  [[nodiscard]] virtual Schedule reduce(const Task& task, const std::vector<int>& stores) const = 0;
  [[nodiscard]] virtual Schedule scan(const Task& task) const = 0;
  [[nodiscard]] virtual Schedule sort(const Task& task) const = 0;
  [[nodiscard]] virtual Schedule transforms(const Task& task) const = 0;

  // Products.
  [[nodiscard]] virtual std::vector<Schedule> products(const Task& task, const Stage& stage,
                                                       const std::vector<int>& stores) const = 0;
  [[nodiscard]] virtual std::optional<Schedule> segments(const Task& task) const = 0;

  // Chains.
  [[nodiscard]] virtual std::optional<Schedule> chain(const Task& task) const = 0;
};

/// Of a part whose shape is known only once `write` has made it.
template <typename Write>
Schedule deferred(PartKind kind, Write write) {
  return {.part = {.kind = kind}, .write = [write](Part& part) { part = write(); }};
}

}  // namespace fusile
