// The working memory that a list of launches takes, at any sizes.
#pragma once

#include "runtime/arena.h"

namespace fusile {

class Footprint {
 public:
  explicit Footprint(const LaunchList& list) : arena_(list), tensors_(list.tensors) {}

  [[nodiscard]] i64 bytes(std::span<const i64> sizes) const {
    return static_cast<i64>(arena_.layout(tensors_, sizes).bytes);
  }

 private:
  ArenaPlan arena_;
  std::vector<StoredTensor> tensors_;
};

}  // namespace fusile
