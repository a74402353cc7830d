// Memory for the results of all tensor programs on one device.
#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "runtime/backend.h"
#include "support/fork.h"

namespace fusile::lazy {

/// A block comes back when its last array goes. The pool keeps no more than it has lent, or than a fixed allowance, so
/// a loop allocates nothing and tensors that are dropped leave little behind. It must outlive its arrays.
class ResultPool {
 public:
  Array make_array(DType dtype, std::vector<i64> shape, const Backend& backend);

 private:
  struct Block {
    Memory memory;
    std::size_t bytes = 0;
  };

  Memory take(std::size_t bytes, const Backend& backend);
  void give_back(Block block);

  Mutex mutex_;
  /// The oldest first.
  std::deque<Block> idle_;
  std::size_t idle_bytes_ = 0;
  std::atomic<std::size_t> lent_bytes_ = 0;
};

}  // namespace fusile::lazy
