#pragma once

#include <string>

#include "card.h"

namespace emulator {

/// Pages with an inaccessible stretch at either end.
class GuardedMemory {
 public:
  explicit GuardedMemory(std::size_t bytes);
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  /// The last `bytes`, moved forward as far as the widest access needs for its alignment.
  [[nodiscard]] u8* last(std::size_t bytes) const;

 private:
  std::size_t bytes_;
  u8* first_;
};

/// Where the address lies from the nearest allocation, in words.
std::string place_of(const void* address);

}  // namespace emulator
