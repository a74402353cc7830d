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
#include "fusile/report.h"

namespace fusile {

/// One dimension as a model declares it.
struct Dim {
  std::optional<std::int64_t> size;  ///< Absent where the size may change from run to run.
  std::string name;                  ///< Such as "batch"; may be empty.
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::Float32;
  std::optional<std::vector<Dim>> shape;  ///< Absent where the model does not declare the rank.
  /// A list of such tensors. Its items pass as the arrays "name[0]", "name[1]" and so on, on the host.
  bool is_sequence = false;
  /// It may be left out.
  bool is_optional = false;
};

/// The sizes that a dimension will take, both ends included. A single size pins it.
struct SizeRange {
  SizeRange(std::int64_t size) : min(size), max(size) {}
  SizeRange(std::int64_t min, std::int64_t max) : min(min), max(max) {}

  std::int64_t min;
  std::int64_t max;
};

/// What the operands of matrix products and convolutions are rounded to. Sums stay in float32.
enum class Precision : std::uint8_t {
  Full,
  TFloat32,  ///< 11 significant bits, on a device that is faster for it; else as `Full`.
  BFloat16,
  Float16,
};

/// What the constant weights of matrix products are rounded to, at load.
enum class Quantize : std::uint8_t {
  None,
  Int8,  ///< With a scale for each column.
  Int4,  ///< With a scale for each block of 32 weights in a column.
};

/// On each fused kernel; 0 leaves a limit to the device. A primitive that exceeds one by itself still gets its kernel.
struct Limits {
  std::int64_t operations = 0;  ///< Primitives other than views.
  std::int64_t inputs = 0;      ///< Tensors read.
  std::int64_t bindings = 0;    ///< Tensors read or written.
  /// The steps that the planner may take for one variant. When they run out, it fuses no further.
  std::int64_t work = 0;
};

/// In fusile/extensions.h.
struct Extensions;

struct Options {
  /// "cpu", "cuda[:N]", "webgpu[:N]" or "auto"; or "reference", the slow interpreter that `check` compares with.
  std::string device = "cpu";
  /// The CPU threads that one run may use; 0 for all that the process has.
  int threads = 0;
  /// By input name: pinned sizes, which become constants in the kernels, or ranges for `prepare`.
  std::map<std::string, std::vector<SizeRange>, std::less<>> shapes;
  /// The values to return, in place of an ONNX model's own outputs. Any tensor of its main graph may be named.
  std::vector<std::string> outputs;
  /// Without fusion, each primitive other than a view is a launch of its own.
  bool fuse = true;
  /// On a GPU, times the ways to run each kernel, for the sizes that first need it, and keeps the fastest.
  bool tune = false;
  /// Whether tuning may give a product to cuBLASLt or cuDNN, where they are installed.
  bool libraries = true;
  Precision precision = Precision::Full;
  Quantize quantize = Quantize::None;
  Limits limits;
  /// The bytes that one run may take for intermediate tensors. Weights, inputs and outputs do not count.
  std::optional<std::int64_t> memory_limit;
  std::shared_ptr<const Extensions> extensions;
  /// Runs the machine code of a saved file that another user or machine wrote. Trust such a file like a program.
  bool trusted = false;
  /// Maps the model's files in place of reading them. They must then not change while the model lives.
  bool map_files = false;
};

struct ExplainOptions {
  /// Adds each kernel's generated code.
  bool source = false;
  /// Runs the model on the inputs, repeatedly, and adds each kernel's measured time.
  bool profile = false;
};

/// Counts since the model was loaded.
struct Stats {
  std::int64_t variants = 0;          ///< Programs made for different classes of input sizes.
  std::int64_t kernels_compiled = 0;  ///< A kernel found in a cache does not count.
  std::int64_t arena_bytes = 0;       ///< The largest working memory that one run took.
  std::int64_t weight_bytes = 0;      ///< The most constant data that one variant reads.
};

/// One of the files that a model was loaded from. Its bytes live as long as the model.
struct ModelFile {
  std::string location;  ///< As the graph names its external data; empty for the graph itself.
  std::span<const std::byte> bytes;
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

struct DeviceInfo {
  std::string name;         ///< As `Options::device` takes it.
  std::string description;  ///< The hardware, or why the device cannot be used.
  bool available = false;
};

FUSILE_API std::vector<DeviceInfo> devices();

/// While a thread compiles, tunes, saves or runs a model's loop, it calls `check` about ten times a second. What that
/// throws ends the call, and leaves the model usable; it must not be an `Error`. Null removes the check.
FUSILE_API void set_interrupt_check(void (*check)());

FUSILE_API std::string_view version();

}  // namespace fusile
