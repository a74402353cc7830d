// The memory that one run has from the caller's allocator.
#pragma once

#include <map>
#include <span>

#include "runtime/arena.h"
#include "runtime/backend.h"

namespace fusile {

class Allocator;

class Loans {
 public:
  Loans(Allocator& allocator, const LaunchList& list, const ArenaPlan& arena, std::span<const i64> sizes);

  /// Notes in `addresses`, by tensor, the outputs and the slots that the stage is the first to use.
  void take_for(std::size_t stage, std::span<void*> addresses);
  void return_after(std::size_t stage);

 private:
  /// Slots with the same life share an allocation.
  struct Loan {
    std::size_t bytes = 0;
    /// Each slot, with its offset.
    std::vector<std::pair<std::size_t, std::size_t>> slots;
    Memory memory;
  };

  Allocator& allocator_;
  const LaunchList& list_;
  const ArenaPlan& arena_;
  std::span<const i64> sizes_;
  std::map<ArenaPlan::Life, Loan> loans_;
};

}  // namespace fusile
