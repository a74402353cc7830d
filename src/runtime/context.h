// All that a call changes, and the pool from which calls borrow it.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/arena.h"
#include "runtime/backend.h"
#include "runtime/faults.h"
#include "runtime/value_pool.h"
#include "support/fork.h"

namespace fusile {

class Allocator;
class Profiler;
class Program;

/// Device memory that only grows.
class Workspace {
 public:
  /// What it held is lost if it must grow.
  std::byte* at_least(std::size_t bytes, const Backend& backend);
  /// The address of each slot. They lie in `memory`, unless the back end binds allocations.
  std::vector<std::byte*> place(const ArenaLayout& layout, const Backend& backend);

  [[nodiscard]] const Memory& memory() const { return whole_.memory; }
  [[nodiscard]] std::size_t most_asked() const { return most_asked_; }

 private:
  struct Block {
    Memory memory;
    std::size_t capacity = 0;

    std::byte* at_least(std::size_t bytes, const Backend& backend);
  };

  Block whole_;
  std::vector<Block> slots_;
  std::size_t most_asked_ = 0;
};

/// One call borrows it at a time, and any program of the same device may use it.
struct Context {
  /// Keeps a program alive, since the context and its stream know it by its address. When the program's `owner` is
  /// gone, the pool drops the context.
  template <typename Program, typename Owner>
  void hold(const std::shared_ptr<Program>& held, const std::shared_ptr<Owner>& owner) {
    if (!programs.contains(held.get())) programs[held.get()] = {held, owner};
  }

  std::map<const void*, std::pair<std::shared_ptr<const void>, std::weak_ptr<const void>>> programs;

  Workspace arena;
  /// For the inputs and outputs that kernels cannot address.
  Workspace staging;
  FaultWords faults;
  /// Of a call that runs several programs: what passes between them, and the faults of each.
  ValuePool values;
  std::map<const Program*, FaultWords> section_faults;

  /// What `addresses` was worked out for; the next call with the same needs no new layout.
  const Program* program = nullptr;
  std::vector<i64> sizes;
  std::vector<void*> addresses;  ///< By tensor.
  std::vector<void*> buffers;    ///< Of the launch block.

  /// If set, it makes the call's launches, and times them.
  Profiler* profiler = nullptr;
  /// If set, it gives the call its arena, and the outputs that have no donor.
  Allocator* allocator = nullptr;

  /// Set if the call does not wait for its work: where that goes and, after the call, may still be running.
  std::optional<Queue> pending;
  /// Last, so that it finishes before the memory goes.
  std::unique_ptr<Stream> stream;
};

/// As many contexts as calls have overlapped, on the host or on the device.
class ContextPool {
 public:
  /// Calls `use` with a context that nothing else can be using, apart from earlier work on `queue`.
  template <typename Use>
  void with_context(const Backend& backend, const std::optional<Queue>& queue, const Use& use) {
    std::unique_ptr<Context> context = take(queue);
    if (!context) context = std::make_unique<Context>(Context{.stream = backend.make_stream()});
    context->stream->attach(queue);
    use(*context);  // After a failure the context may have work in flight, so it is dropped and not returned.
    give_back(std::move(context));
  }

  [[nodiscard]] std::size_t most_working_bytes() const;

  /// Frees the idle contexts that have more working memory than `kept_bytes`.
  void trim(std::size_t kept_bytes);

 private:
  std::unique_ptr<Context> take(const std::optional<Queue>& queue);
  void give_back(std::unique_ptr<Context> context);

  mutable Mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
  /// The one that was last captured. Its memory belongs to a graph that may run at any time, so only further calls of
  /// the same capture may share it.
  std::unique_ptr<Context> captured_;
  std::size_t most_working_bytes_ = 0;
};

}  // namespace fusile
