#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <utility>

namespace fusile {

/// Owns what `open` returned, which may be -1. A function that fails leaves the cause in `errno`.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  [[nodiscard]] bool is_open() const { return number_ >= 0; }

  /// If the file ends too soon, the cause is ENODATA.
  [[nodiscard]] bool read_at(std::size_t offset, std::span<std::byte> bytes) const {
    return repeat(bytes.size(), [&](std::size_t done) {
      return pread(number_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    });
  }

  [[nodiscard]] bool write_at(std::size_t offset, std::span<const std::byte> bytes) const {
    return repeat(bytes.size(), [&](std::size_t done) {
      return pwrite(number_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    });
  }

  [[nodiscard]] bool append(std::span<const std::byte> bytes) const {
    return repeat(bytes.size(), [&](std::size_t done) { return write(number_, &bytes[done], bytes.size() - done); });
  }

  /// Within the kernel, which shares the blocks where the file system can. Most refuse a source on another one.
  [[nodiscard]] bool copy_at(std::size_t offset, const Descriptor& source, std::size_t from, std::size_t bytes) const {
    return repeat(bytes, [&](std::size_t done) {
      auto read = static_cast<off_t>(from + done);
      auto written = static_cast<off_t>(offset + done);
      return copy_file_range(source.number_, &read, number_, &written, bytes - done, 0);
    });
  }

 private:
  template <typename Transfer>
  static bool repeat(std::size_t total, const Transfer& transfer) {
    for (std::size_t done = 0; done < total;) {
      const ssize_t more = transfer(done);
      if (more < 0 && errno == EINTR) continue;
      if (more == 0) errno = ENODATA;
      if (more <= 0) return false;
      done += more;
    }
    return true;
  }

  int number_;
};

}  // namespace fusile
