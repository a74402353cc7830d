// A compiled variant.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/alternatives.h"
#include "runtime/arena.h"
#include "runtime/context.h"

namespace fusile {

struct SavedConstants;

/// Calls may overlap: only its alternatives change, and those guard themselves.
class Program {
 public:
  /// Compiles the kernels and makes the constants. Where `chosen` has an executable for a launch, that one runs it.
  /// `alternatives` may be null.
  Program(LaunchList list, std::shared_ptr<const Backend> backend,
          std::span<const std::shared_ptr<const Executable>> chosen, const SavedConstants* saved,
          std::unique_ptr<Alternatives> alternatives);

  /// Sees a copy of what launch number `launch` has written for `node`, flat and in the node's layout.
  using Observer = std::function<void(int launch, NodeId node, const Array& elements)>;

  /// Waits for the work unless `Context::pending` is set.
  void run(Context& context, std::span<const Array> inputs, std::span<const Array> outputs, std::span<const i64> sizes,
           const Observer& observer = nullptr) const;

  /// Only queues the work. Unless `Context::pending` is set, a bad index is left in `faults`, for `raise_faults`.
  void enqueue(Context& context, FaultWords& faults, std::span<const Array> inputs, std::span<const Array> outputs,
               std::span<const i64> sizes, const Observer& observer = nullptr) const;
  [[nodiscard]] bool may_fault() const { return !faults_.empty(); }
  void raise_faults(const FaultWords& faults) const { faults.raise(list_.tensors, faults_); }

  /// Throws, once, if a run that nobody waited for has met an index out of range by now.
  void raise_late_faults() const;
  /// The same after all such runs have ended, for a program that nobody will ask again.
  void await_late_faults() const;

  /// Compiles all that calls can need while each symbol is within its range.
  void prepare(std::span<const Interval> ranges) const;
  /// What a launch runs at these sizes, if that is not its own kernel.
  [[nodiscard]] const Kernel* alternative_to(std::size_t launch, std::span<const i64> sizes) const;
  /// Those of the launches, and the alternatives so far.
  [[nodiscard]] std::vector<const Kernel*> kernels() const;

  /// With the kernels for the sizes of the first call.
  [[nodiscard]] const std::vector<Launch>& launches() const { return list_.at_run; }
  [[nodiscard]] const LaunchList& list() const { return list_; }
  /// By tensor; null for all that a run does not read, or that are not constant.
  [[nodiscard]] const std::vector<Memory>& constants() const { return constants_; }
  [[nodiscard]] int kernels_compiled() const;
  [[nodiscard]] i64 weight_bytes() const { return weight_bytes_; }

 private:
  /// The caller's arrays.
  struct Ports {
    std::span<const Array> inputs;
    std::span<const Array> outputs;

    const Array& operator[](const StoredTensor& port) const {
      return (port.role == TensorRole::Input ? inputs : outputs)[port.position];
    }
  };

  /// Launches that run as one block: those of a loop, or those of one stage between loops.
  struct Stretch {
    std::size_t first = 0;
    std::size_t stage = 0;
    std::optional<LaunchLoop> loop;
  };

  void form_blocks(std::span<const std::shared_ptr<const Executable>> executables);
  void lay_out(Context& context, std::span<const i64> sizes) const;
  void place_ports(Context& context, const Ports& arrays) const;
  void place_faults(Context& context, FaultWords& faults) const;
  void copy_staged(Context& context, const Ports& arrays, TensorRole role) const;
  void copy_donors(Context& context, const Ports& arrays) const;
  void launch(std::span<const LaunchBlock> blocks, std::size_t stage, Context& context, const Observer& observer) const;
  void launch(const LaunchBlock& block, std::size_t first, Context& context, const Observer& observer) const;
  void show(Context& context, int launch, const Observer& observer) const;

  LaunchList list_;
  std::shared_ptr<const Backend> backend_;
  ArenaPlan arena_;
  std::vector<Stretch> stretches_;
  /// One for each stretch.
  std::vector<LaunchBlock> blocks_;
  std::unique_ptr<Alternatives> alternatives_;
  std::vector<Memory> constants_;
  /// The inputs and outputs that kernels touch, and the outputs that have a donor.
  std::vector<int> ports_;
  std::vector<int> faults_;
  FaultWords late_faults_;
  int kernels_compiled_ = 0;
  i64 weight_bytes_ = 0;
};

}  // namespace fusile
