// What a stream needs of anything that it launches: a generated kernel, or one with a library's products before it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "backend/cuda/host/driver.h"
#include "runtime/backend.h"

namespace fusile::cuda {

enum class Start : std::uint8_t {
  /// Once all that it depends on has ended.
  AfterEarlierWork,
  /// If it can, by programmatic dependent launch. Its predecessors must write none of its read-only buffers.
  Early,
};

/// An executable's arguments for one launch. Its methods need the context to be current.
class Call {
 public:
  virtual ~Call() = default;

  /// Returns whether any argument has changed.
  virtual bool bind(std::span<void* const> buffers, std::span<const i64> sizes) = 0;
  virtual void launch(StreamHandle stream, Start start) const = 0;

  /// Whether it launches nothing, for these sizes.
  [[nodiscard]] virtual bool is_empty() const = 0;
  /// Whether it is a single generated kernel. Only then may its successors start early, and `update` be called.
  [[nodiscard]] virtual bool is_generated() const = 0;
  /// Gives the arguments to the node into which an earlier `launch` was captured.
  virtual void update(GraphInstanceHandle graph, NodeHandle node) const = 0;
};

/// Every executable of this back end is one.
class Callable : public Executable {
 public:
  [[nodiscard]] virtual std::unique_ptr<Call> make_call() const = 0;
};

inline std::unique_ptr<Call> call_of(const Executable& executable) {
  return static_cast<const Callable&>(executable).make_call();
}

}  // namespace fusile::cuda
