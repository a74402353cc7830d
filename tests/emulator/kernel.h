#pragma once

#include <memory>
#include <string>

#include "abi.h"
#include "card.h"

namespace emulator {

/// A module with its one function. It is compiled for the host when it first runs, and kept on disk by its text.
class Kernel {
 public:
  /// The capability that it was compiled for.
  int capability = 0;
  std::string source;
  std::string name;
  unsigned most_shared_bytes = 48 << 10;

  /// Compiles without optimization at first, and with it once the kernel has run for about as long as that takes.
  /// Throws if the source does not compile.
  const Entry& entry();
  void add_time(double seconds) { seconds_ += seconds; }

  /// The source lines of the calls that led here, innermost first.
  [[nodiscard]] std::string backtrace() const;

 private:
  void load(bool optimized);

  const Entry* entry_ = nullptr;
  std::string library_;
  bool is_optimized_ = false;
  double seconds_ = 0;
};

}  // namespace emulator
