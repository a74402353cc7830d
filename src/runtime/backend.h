// What the runtime asks of a device.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "kernel/kernel.h"
#include "target/target.h"

namespace fusile {

/// Device memory, freed with the last copy.
using Memory = std::shared_ptr<void>;

/// A kernel that is ready to launch. It is shared by all models on devices with the same `Target::id`.
class Executable {
 public:
  virtual ~Executable() = default;
};

/// Runs commands in order, perhaps asynchronously. One thread uses it at a time, but not always the same one.
class Stream {
 public:
  virtual ~Stream() = default;

  /// `buffers` follows `Kernel::buffers`; `sizes` holds the value of every size symbol, by id.
  virtual void launch(const Executable& executable, std::span<void* const> buffers, std::span<const i64> sizes) = 0;
  /// The host memory of a copy stays valid until the next `synchronize`.
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  virtual void synchronize() = 0;
};

/// Any number of threads may call it at once.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const Target& target() const = 0;
  /// Whether kernels can use the caller's arrays where they lie.
  [[nodiscard]] virtual bool addresses_host_memory() const = 0;

  /// Aligned to at least 64 bytes; `bytes` may be zero.
  [[nodiscard]] virtual Memory allocate(std::size_t bytes) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Stream> make_stream() const = 0;

  /// The generated code, for people.
  [[nodiscard]] virtual std::string source(const Kernel& kernel) const = 0;
  /// Machine code. It depends only on the kernel's text and on `Target::id`, and is cached on disk under them.
  [[nodiscard]] virtual std::string compile(const Kernel& kernel) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const Executable> load(const Kernel& kernel, std::string_view binary) const = 0;
};

}  // namespace fusile
