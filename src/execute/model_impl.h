// The variants of one model, and what they share.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "compile/variant.h"
#include "compile/variant_cache.h"
#include "execute/make_model.h"
#include "execute/ports.h"
#include "execute/sections/sectioned_model.h"
#include "runtime/context.h"
#include "runtime/output_cache.h"

namespace fusile {

using Binding = Bound<Variant>;

struct RunHooks {
  Program::Observer observer = nullptr;
  Profiler* profiler = nullptr;
  /// With one, the arrays of the outputs that it gives are empty.
  Allocator* allocator = nullptr;
};

class [[gnu::visibility("hidden")]] Model::Impl {
 public:
  Impl(std::shared_ptr<const Source> source, Toolchain toolchain,
       std::shared_ptr<const saved::Origin> origin = nullptr);

  [[nodiscard]] const Source& source() const { return *source_; }
  [[nodiscard]] const std::shared_ptr<const Source>& shared_source() const { return source_; }
  [[nodiscard]] const Signature& signature() const { return signature_; }
  [[nodiscard]] const Ports& ports() const { return ports_; }
  [[nodiscard]] const Toolchain& toolchain() const { return toolchain_; }
  /// Null unless it was loaded from a saved file.
  [[nodiscard]] const saved::Origin* origin() const { return origin_.get(); }

  /// The graph's inputs for a caller's, in order.
  [[nodiscard]] std::vector<Array> arrange(const NamedArrays& inputs) const {
    return ports_.are_plain() ? signature_.arrange(inputs) : signature_.arrange(ports_.inputs_for_graph(inputs));
  }

  /// The model of a source that is made from this one's. Some are kept, by `key`, and their counts add to these.
  using Derivation = std::function<std::shared_ptr<const Source>(std::shared_ptr<const Source>)>;
  std::shared_ptr<Impl> derived(const std::string& key, const Derivation& derive);

  /// Compiles a variant if none serves these shapes. Meanwhile, calls that need none go on.
  Binding bind(const InputShapes& shapes);

  [[nodiscard]] std::vector<std::shared_ptr<const Variant>> variants() const { return variants_.all(); }
  /// Of its variants, its sections and the models derived from it.
  [[nodiscard]] std::vector<std::shared_ptr<const Compiled>> programs() const;

  /// The program of a binding, and the device that it is for. They throw on the reference device, which has neither.
  [[nodiscard]] const Compiled& compiled(const Binding& binding) const;
  [[nodiscard]] const Backend& backend() const;

  /// What runs a binding that has sections.
  [[nodiscard]] sections::SectionedModel& sectioned() const { return *sectioned_; }

  /// Where its kernels run; the host for the reference device too.
  [[nodiscard]] Device device() const { return toolchain_.backend ? toolchain_.backend->device() : Device{}; }

  /// Returns the outputs in order: the arrays that `out` names, and new ones for the rest. As `Model::run`, which has
  /// checked where the arrays lie.
  std::vector<Array> run(const Binding& binding, std::span<const Array> inputs, const NamedArrays& out = {},
                         std::optional<void*> stream = {}, const RunHooks& hooks = {});

  /// Before the first run: takes its working memory from a pool that others on the same target use too.
  void share_contexts(const std::shared_ptr<ContextPool>& contexts);

  void synchronize() const;

  [[nodiscard]] Stats stats() const;

 private:
  [[nodiscard]] std::vector<std::shared_ptr<Impl>> derived_models() const;
  /// New arrays lie on the device if they are for a queue.
  [[nodiscard]] std::vector<Array> output_arrays(const Binding& binding, const NamedArrays& given,
                                                 const std::optional<Queue>& queue, bool has_allocator);

  std::shared_ptr<const Source> source_;
  Signature signature_;
  Ports ports_;
  std::shared_ptr<const saved::Origin> origin_;
  Toolchain toolchain_;
  std::unique_ptr<sections::SectionedModel> sectioned_;  ///< Null if the source has no script.

  VariantCache<Variant> variants_;

  mutable Mutex derived_mutex_;
  std::map<std::string, std::shared_ptr<Impl>> derived_;
  Stats dropped_stats_;

  std::shared_ptr<ContextPool> contexts_ = std::make_shared<ContextPool>();
  OutputCache output_cache_;
};

}  // namespace fusile
