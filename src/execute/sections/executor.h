// What a run asks of the device, or of the reference interpreter in its place.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "execute/sections/section.h"
#include "runtime/context.h"

namespace fusile::sections {

/// Serves one call. Work is queued, and waited for only where the host reads something.
class Executor {
 public:
  /// Sees host copies of a section's inputs before it runs, and may give an observer for its launches.
  using Inspector = std::function<Program::Observer(const SectionBinding&, std::span<const Array> inputs)>;

  /// Both pointers are null for the reference interpreter.
  Executor(const Backend* backend, Context* context, Inspector inspector = nullptr)
      : backend_(backend), context_(context), inspector_(std::move(inspector)) {}

  Memory allocate(std::size_t bytes);
  /// Gives `datum`, which has its type and shape, an array that starts `offset` bytes into `memory`.
  void place(Datum& datum, Memory memory, std::size_t offset = 0) const;

  /// The datum itself if kernels can use its array where it lies; else a copy.
  DatumPtr addressable(const DatumPtr& datum);
  /// A copy in the run's own memory.
  DatumPtr duplicate(const Datum& datum);
  /// Whether nothing else refers to the elements, so that an update may take their memory.
  [[nodiscard]] bool may_overwrite(const DatumPtr& datum) const {
    return backend_ != nullptr && datum.use_count() == 1 && datum->memory.use_count() == 2;
  }
  void copy(const Array& to, const DatumPtr& from);
  /// Writes `part`, taken as a matrix of as many rows as the matrix `to` has, into that from `column` on.
  void copy_columns(const Array& to, i64 column, const DatumPtr& part);
  /// The elements of an integer or bool tensor.
  std::vector<i64> read(const DatumPtr& datum);

  void launch(const SectionBinding& binding, std::span<const Array> inputs, std::span<const Array> outputs);

  /// Ends the call. It waits unless the caller gave a stream. A graph into which that is captured keeps `results`.
  void finish(std::span<const Array> results);

 private:
  [[nodiscard]] bool is_captured() const {
    return context_ != nullptr && context_->pending && context_->pending->is_captured;
  }
  void transfer(const Array& to, const Array& from);
  void wait();
  Program::Observer inspect(const SectionBinding& binding, std::span<const Array> inputs);

  const Backend* backend_;
  Context* context_;
  Inspector inspector_;
  /// Those that may have met a bad index since the last wait.
  std::set<const Program*> unchecked_;
  /// All that a captured graph uses.
  std::set<std::shared_ptr<const void>> held_;
};

}  // namespace fusile::sections
