// What the runtime asks of a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fusile/array.h"
#include "nest/kernel.h"
#include "target/target.h"

namespace fusile {

class Scheduler;

/// Device memory. It is freed with the last copy, once the device has done the work that is queued.
using Memory = std::shared_ptr<void>;

/// A kernel that is ready to launch. It is shared by all models on devices with the same `Target::id`.
class Executable {
 public:
  virtual ~Executable() = default;
};

/// One launch among those of a run.
struct Step {
  std::shared_ptr<const Executable> executable;
  /// Its part of the block's buffers.
  std::size_t first_buffer = 0;
  std::size_t buffer_count = 0;
  /// The earlier steps that must end before it touches a buffer that is not read-only. None precedes another.
  std::vector<int> predecessors;

  [[nodiscard]] std::span<void* const> part_of(std::span<void* const> buffers) const {
    return buffers.subspan(first_buffer, buffer_count);
  }
};

/// Launches that always run together, in this order or in any other that the predecessors allow.
using LaunchBlock = std::vector<Step>;

/// One way to run a kernel.
struct Candidate {
  /// Its buffers are those of the original, and then the scratch ones. After a library, it does what remains.
  Kernel kernel;
  std::string description;
  /// If a library computes the products: its name, and what runs both it and `kernel`.
  std::string library;
  std::shared_ptr<const Executable> executable;
  std::vector<i64> scratch_elements;
};

/// What tuning may leave to a library.
enum class LibraryUse : std::uint8_t {
  None,
  /// Products, whose sums must reach the rest of the kernel in the type in which they were accumulated.
  WideSums,
  /// The same, but the sums may be rounded to the operands' type, as they are in the graph.
  RoundedSums,
};

/// A stream of the caller's, as one call finds it.
struct Queue {
  void* handle = nullptr;
  /// Of the stream or, while that is captured into a graph, of the capture. Unlike a handle, it is never reused.
  std::uint64_t id = 0;
  bool is_captured = false;

  bool operator==(const Queue&) const = default;
};

/// Runs commands in order, perhaps asynchronously. One thread uses it at a time, but not always the same one.
class Stream {
 public:
  virtual ~Stream() = default;

  /// `buffers` follows `Kernel::buffers`; `sizes` holds the value of every size symbol, by id.
  virtual void launch(const Executable& executable, std::span<void* const> buffers, std::span<const i64> sizes) = 0;
  /// The stream may keep what it has prepared for `block`, which must outlive it.
  virtual void launch_block(const LaunchBlock& block, std::span<void* const> buffers, std::span<const i64> sizes) {
    for (const Step& step : block) launch(*step.executable, step.part_of(buffers), sizes);
  }
  /// The arrays have one type and shape, and one with strides is copied only within the device. Host memory must stay
  /// valid until the next `synchronize`.
  virtual void copy(const Array& to, const Array& from) = 0;
  virtual void synchronize() = 0;

  // The rest matters only on a device whose callers have streams.

  /// From now on commands go to `queue` or, without one, to a stream of this one's own.
  virtual void attach(const std::optional<Queue>& /*queue*/) {}
  /// Ends a call that does not synchronize. `is_idle` then tells whether its commands are done.
  virtual void submit() {}
  [[nodiscard]] virtual bool is_idle() const { return true; }
  /// Keeps `resource` alive for as long as the graph into which the queue is being captured.
  virtual void tie_to_capture(const std::shared_ptr<const void>& /*resource*/) {}
};

/// Any number of threads may call it at once.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const Target& target() const = 0;
  /// For the planner. It must not outlive the back end.
  [[nodiscard]] virtual std::unique_ptr<Scheduler> make_scheduler() const = 0;
  /// Its speed over the one that `target` assumes. Absent if the device states its own rates.
  [[nodiscard]] virtual std::optional<double> measure_speed() const { return std::nullopt; }
  /// Where its memory is.
  [[nodiscard]] virtual Device device() const = 0;
  /// Whether kernels can use an array where it lies.
  [[nodiscard]] virtual bool can_address(const Array& array) const = 0;

  /// Aligned to at least 64 bytes; `bytes` may be zero.
  [[nodiscard]] virtual Memory allocate(std::size_t bytes) const = 0;
  /// If set, kernels bind whole allocations of up to so many bytes, each either to read or to write. So tensors that
  /// live at the same time cannot share one.
  [[nodiscard]] virtual std::optional<std::size_t> largest_binding() const { return std::nullopt; }
  /// Host memory in which kernels can leave a fault. It is there when the stream has synchronized.
  [[nodiscard]] virtual Memory allocate_mapped(std::size_t bytes) const = 0;

  [[nodiscard]] virtual std::unique_ptr<Stream> make_stream() const = 0;
  /// Not on the host, which has no streams.
  [[nodiscard]] virtual Queue queue_of(void* stream) const = 0;
  /// Waits for all work on the device.
  virtual void synchronize() const = 0;

  /// The generated code, for people.
  [[nodiscard]] virtual std::string source(const Kernel& kernel) const = 0;
  /// Machine code. It depends only on the kernel's text and on `Target::id`, and is cached on disk under them.
  [[nodiscard]] virtual std::string compile(const Kernel& kernel) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const Executable> load(const Kernel& kernel, std::string_view binary) const = 0;
  /// The ways to run a kernel that tuning chooses from, with the kernel as it is first. There may be none.
  [[nodiscard]] virtual std::vector<Candidate> candidates(const Kernel& /*kernel*/, LibraryUse /*libraries*/) const {
    return {};
  }

  /// For a kernel with a fold: the time of a step at the typical sizes. Nothing if it cannot run, or if a launch for
  /// each nest of each step would be faster.
  [[nodiscard]] virtual std::optional<double> us_per_step(const Kernel& kernel) const = 0;

  /// A dense array of the type and shape of `like`, at `address` on the device.
  [[nodiscard]] Array array_at(void* address, const Array& like) const {
    return Array::borrow(device(), address, like.dtype(), like.shape());
  }
  [[nodiscard]] Array make_array(DType dtype, std::vector<i64> shape) const;
};

}  // namespace fusile
