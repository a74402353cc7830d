#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fusile/array.h"
#include "fusile/info.h"
#include "fusile/library.h"
#include "fusile/options.h"
#include "fusile/report.h"

namespace fusile {

/// In fusile/allocator.h.
class Allocator;

struct ExplainOptions {
  /// Adds each kernel's generated code.
  bool source = false;
  /// Runs the model on the inputs, repeatedly, and adds each kernel's measured time.
  bool profile = false;
};

/// Runs a model again and again, and keeps some outputs on its device as the next run's inputs. Copies share what is
/// kept, and calls from several threads take turns.
class FUSILE_API State {
 public:
  class Impl;
  explicit State(std::shared_ptr<Impl> impl);

  /// As `Model::run`, without the inputs and outputs that are kept. A run that fails changes nothing.
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  NamedArrays run(const NamedArrays& inputs, const NamedArrays& out = {}, std::optional<void*> stream = {}) const;

  /// Starts afresh: what grows is empty, and the rest is zero.
  void reset() const;

  /// The size of the longest kept tensor, along the axis on which it grows.
  [[nodiscard]] std::int64_t length() const;

 private:
  std::shared_ptr<Impl> impl_;
};

/// A model on a device. It compiles when it first meets a new class of input sizes. Copies share all state, and any
/// number of threads may call it at once.
class FUSILE_API Model {
 public:
  class Impl;
  explicit Model(std::shared_ptr<Impl> impl);

  [[nodiscard]] const std::vector<TensorInfo>& inputs() const;
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const;
  /// The initializers that an ONNX model also lists as inputs. A call may feed any of them; the others stay constants.
  [[nodiscard]] std::vector<TensorInfo> overridable_initializers() const;
  /// The keys and values that an ONNX file carries in `metadata_props`.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const;

  /// Compiles now, for the sizes and ranges in `Options::shapes`.
  void prepare() const;

  /// Returns every output by name. Those named in `out` are written into the arrays given there. Arrays lie on the host
  /// or on the model's GPU, and so do the new outputs if an input does.
  ///
  /// Given a `stream`, a cudaStream_t, the call queues its work there and returns at once, and all arrays must be on
  /// the GPU. An index out of range is then raised by `synchronize`, or by the first call after the kernel has met it.
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  NamedArrays run(const NamedArrays& inputs, const NamedArrays& out = {}, std::optional<void*> stream = {}) const;

  /// Takes its outputs and its working memory from `allocator`, as late as the peak of memory requires, and returns
  /// them as early. An output with a donor is written over it, which must be dense. On a GPU it needs a `stream`. It
  /// refuses a model with sequences or packed types, or whose branches or loops run on the host.
  void run(const NamedArrays& inputs, Allocator& allocator, std::optional<void*> stream = {}) const;

  /// `feedback` gives, for each output that is kept, the input that takes it in the next run. One that grows, as a
  /// cache of keys does, has room for `capacity` elements along that axis, and is appended to in place.
  [[nodiscard]] State state(const std::map<std::string, std::string>& feedback, std::int64_t capacity) const;

  /// Waits for all work on the model's device, and throws if a run on a stream has met an index out of range.
  void synchronize() const;

  /// Reports the plan for inputs of these sizes.
  [[nodiscard]] Report explain(const NamedArrays& inputs, const ExplainOptions& options = {}) const;

  /// Runs the model and the reference interpreter, and compares them.
  [[nodiscard]] CheckResult check(const NamedArrays& inputs) const;

  /// Seeded values that the model accepts: indices stay within the tables they address. An input in `given` is kept,
  /// and its sizes decide the dimensions of the same name.
  [[nodiscard]] NamedArrays random_inputs(std::uint64_t seed = 0, const NamedArrays& given = {}) const;

  [[nodiscard]] Stats stats() const;

  /// Writes one file with the graph, the options, and the kernels and packed weights of every variant so far, which
  /// `load` opens without compiling. If `prepare` has a size or a range for every dimension, that comes first.
  void save(const std::string& path) const;

  /// What another machine needs to load the same model, the graph first. None if it was built in code.
  [[nodiscard]] std::vector<ModelFile> files() const;

  [[nodiscard]] const std::shared_ptr<Impl>& impl() const { return impl_; }

 private:
  std::shared_ptr<Impl> impl_;
};

/// Opens an ONNX file, or one that `save` wrote. What happens to the file afterwards does not reach the model. A saved
/// file's machine code runs only if this user wrote it on this machine, or with `Options::trusted`. Its own options
/// stand, but for the device, wherever `options` has the default.
FUSILE_API Model load(const std::string& path, const Options& options = {});

/// Opens a copy of the bytes of such a file.
FUSILE_API Model load(std::span<const std::byte> bytes, const Options& options = {});

FUSILE_API std::vector<DeviceInfo> devices();

}  // namespace fusile
