// A model that is not one graph, since a branch, a loop or a size depends on data.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compile/signature.h"
#include "execute/sections/walk.h"
#include "runtime/output_cache.h"

namespace fusile::sections {

/// A section, as a run finds it.
struct Station {
  std::shared_ptr<const SectionVariant> variant;
  std::vector<i64> sizes;
  std::vector<std::string> scope;
  /// The statement that ends it, unless its block does.
  const flow::Statement* next = nullptr;
};

/// Any number of threads may call it at once.
class SectionedModel {
 public:
  SectionedModel(Setup setup, const Signature& signature) : table_(std::move(setup)), signature_(signature) {}

  /// As `Model::run`, which has checked the arrays. The visitor is as in `Walk`.
  NamedArrays run(std::span<const Array> inputs, const NamedArrays& out = {}, std::optional<void*> stream = {},
                  const Walk::Visitor& visitor = nullptr, Profiler* profiler = nullptr,
                  const Executor::Inspector& inspector = nullptr);

  /// Compiles the sections that inputs of these shapes may reach. Returns false if it could not go to the end, since
  /// the shapes on the way depend on data.
  bool run_shapes_only(const InputShapes& shapes, const Walk::Visitor& visitor = [](const Visit&) {});

  /// Each section once, in the model's order; of a loop, as in its last trip. It runs the model only if it must.
  std::vector<Station> tour(std::span<const Array> inputs);

  [[nodiscard]] std::vector<std::shared_ptr<const Compiled>> programs() const;
  [[nodiscard]] Stats stats() const;

  void share_contexts(std::shared_ptr<ContextPool> contexts) { contexts_ = std::move(contexts); }

 private:
  [[nodiscard]] std::shared_ptr<Datum> input_datum(std::size_t position, const std::vector<i64>& shape) const;
  std::vector<Array> run_on(Executor& executor, std::span<const Array> inputs, const NamedArrays& out,
                            const std::optional<Queue>& queue_of_results, const Walk::Visitor& visitor);
  /// The caller's array for output number `position`, or a new one, which lies on the device if it is for a queue.
  Array output_array(std::size_t position, const Datum& result, const NamedArrays& out,
                     const std::optional<Queue>& queue);

  SectionTable table_;
  const Signature& signature_;
  std::shared_ptr<ContextPool> contexts_ = std::make_shared<ContextPool>();
  OutputCache device_outputs_;
};

}  // namespace fusile::sections
