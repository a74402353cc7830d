// The schedules that the kernels of a program have for different sizes, and the choice among them at launch.
//
// The choice depends on the sizes alone, so equal calls get equal bits. An alternative is compiled when a call first
// needs it, or by `prepare`. Buckets for which the back end writes the same code share one.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <set>

#include "nest/buckets.h"
#include "runtime/backend.h"
#include "runtime/launch_list.h"
#include "support/fork.h"
#include "support/hash.h"

namespace fusile {

/// Any number of threads may use it at once, after `start`. Only those that need the compiler wait for it.
class Alternatives {
 public:
  using Blocks = std::vector<LaunchBlock>;

  /// Fits the launches of `list` to the `sizes` of the first call. Only the symbols in `bucketed` choose schedules.
  /// The result is null if no launch has a choice.
  static std::unique_ptr<Alternatives> fit(LaunchList& list, std::span<const i64> sizes, std::set<int> bucketed,
                                           std::shared_ptr<const Backend> backend);

  explicit Alternatives(std::shared_ptr<const Backend> backend) : backend_(std::move(backend)) {}

  /// Takes the launches as they have been compiled for the first call, and perhaps tuned. `blocks` holds them all.
  void start(std::span<const Launch> launches, Blocks blocks);

  /// Those of the first call, with the executables for these sizes. They live as long as this.
  const Blocks& blocks_for(std::span<const i64> sizes);
  /// What a launch runs at these sizes; null if that is what it ran in the first call.
  const Kernel* kernel_for(std::size_t launch, std::span<const i64> sizes);
  /// Compiles all that calls can need while each symbol is within its range.
  void prepare(std::span<const Interval> ranges);

  /// All that have been needed so far.
  std::vector<const Kernel*> kernels();
  [[nodiscard]] int kernels_compiled() const { return kernels_compiled_; }

 private:
  struct Alternative {
    Kernel kernel;
    std::shared_ptr<const Executable> executable;
  };

  /// What the launches with one kernel share.
  struct Family {
    KernelBuckets buckets;
    std::map<KernelBuckets::Choice, Alternative*> by_choice;
    std::map<Digest, Alternative> by_code;
    Alternative* first = nullptr;
  };

  /// A family's position, and its buckets.
  using Request = std::pair<std::size_t, KernelBuckets::Choice>;
  using StepVisitor = std::function<void(std::size_t launch, std::size_t family, Step& step)>;

  void for_each_choosing_step(Blocks& blocks, const StepVisitor& visit) const;
  [[nodiscard]] std::vector<Request> requests_for(std::span<const i64> sizes) const;
  std::vector<Alternative*> schedule(std::span<const Request> requests);
  void compile(std::span<Alternative* const> alternatives);
  const Blocks* find_blocks(const std::vector<Bucket>& key) const;

  std::shared_ptr<const Backend> backend_;
  /// By launch, if it has a choice.
  std::map<std::size_t, std::size_t> family_of_;
  /// The symbols that have buckets in any family.
  std::set<int> bucketed_;
  Blocks first_blocks_;
  std::atomic<int> kernels_compiled_ = 0;

  /// Guards the next two.
  TurnMutex compiling_;
  std::vector<Family> families_;
  /// By the alternative of each family.
  std::map<std::vector<Alternative*>, Blocks> blocks_;

  mutable Mutex mutex_;
  /// By the finest bucket of each symbol.
  std::map<std::vector<Bucket>, const Blocks*> known_;
};

}  // namespace fusile
