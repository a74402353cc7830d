// Memory for the values that outlive one program of a call, such as those that a loop carries.
#pragma once

#include <cstddef>
#include <vector>

#include "runtime/backend.h"

namespace fusile {

/// For the work of one stream, on which a block's next user always comes after its last.
class ValuePool {
 public:
  /// The pool keeps one reference, and lends the block again once that is the only one.
  Memory lend(std::size_t bytes, const Backend& backend);

  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Block {
    Memory memory;
    std::size_t bytes = 0;
  };

  std::vector<Block> blocks_;
};

}  // namespace fusile
