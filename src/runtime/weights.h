// The constants that programs read: literals, and what kernels fold or pack from them at load.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "kernel/lowering.h"
#include "runtime/backend.h"
#include "support/hash.h"

namespace fusile {

/// Shared by the variants of one model. A constant is known by how it is made, so that a variant finds the weights
/// that an earlier one packed. One thread uses it at a time.
class WeightStore {
 public:
  /// What one launch list needs of the store.
  struct Request {
    std::vector<Digest> keys;             ///< By tensor.
    std::vector<Memory> constants;        ///< By tensor: those that exist already.
    std::vector<bool> read_at_run;        ///< By tensor.
    std::vector<const Launch*> launches;  ///< Those that must run to make the rest, in order.
  };

  [[nodiscard]] Request request(const LaunchList& list);

  /// Runs the request's launches, for which `executables` are. Returns, by tensor, each constant that a run reads.
  std::vector<Memory> fulfil(const LaunchList& list, Request request,
                             std::span<const std::shared_ptr<const Executable>> executables, const Backend& backend);

 private:
  Digest key_of(const Array& literal);

  std::map<Digest, std::weak_ptr<void>> held_;
  /// A large literal is known by its address, which must not pass to another.
  std::map<Digest, Array> large_literals_;
};

}  // namespace fusile
