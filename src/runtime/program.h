// A compiled variant, and the context in which one call runs it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/arena.h"
#include "runtime/weights.h"

namespace fusile {

class Program;

/// All that a call changes. One call borrows it at a time, and any program of the same device may use it.
struct Context {
  std::unique_ptr<Stream> stream;
  Memory arena;
  std::size_t arena_bytes = 0;

  /// What `addresses` was worked out for; the next call with the same needs no new layout.
  const Program* program = nullptr;
  std::vector<i64> sizes;
  std::vector<void*> addresses;  ///< By tensor.

  std::vector<void*> arguments;
  std::vector<i64> faults;
};

/// Immutable, so that calls may overlap.
class Program {
 public:
  /// Compiles the kernels and makes the constants.
  Program(LaunchList list, std::shared_ptr<const Backend> backend, WeightStore& weights);

  /// Sees a copy of what launch number `launch` has written for `node`, flat and in the node's layout.
  using Observer = std::function<void(int launch, NodeId node, const Array& elements)>;

  void run(Context& context, std::span<const Array> inputs, std::span<const Array> outputs, std::span<const i64> sizes,
           const Observer& observer = nullptr) const;

  [[nodiscard]] const std::vector<Launch>& launches() const { return list_.at_run; }
  [[nodiscard]] int kernels_compiled() const { return kernels_compiled_; }
  [[nodiscard]] i64 weight_bytes() const { return weight_bytes_; }

 private:
  void lay_out(Context& context, std::span<const i64> sizes) const;
  void show(Context& context, int launch, const Observer& observer) const;

  LaunchList list_;
  std::shared_ptr<const Backend> backend_;
  ArenaPlan arena_;
  std::vector<std::shared_ptr<const Executable>> executables_;
  std::vector<Memory> constants_;
  /// The inputs and outputs that kernels touch.
  std::vector<int> ports_;
  int kernels_compiled_ = 0;
  i64 weight_bytes_ = 0;
};

}  // namespace fusile
