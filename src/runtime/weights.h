// The constants that programs read: literals, and what kernels fold or pack from them at load.
//
// A constant is known by how it is made, so a program finds the weights that any living program of the process has
// copied or packed. A large literal is known by its address. That cannot pass to another while it matters, as long as
// whoever holds a constant also holds the launch list that it was made for.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "fusile/info.h"
#include "runtime/backend.h"
#include "runtime/launch_list.h"
#include "support/hash.h"

namespace fusile {

/// Names the constants of a list, by tensor, in a way that holds in every process with the same build of Fusile and the
/// same `files`.
std::vector<Digest> portable_keys(const LaunchList& list, const Target& target, std::span<const ModelFile> files);

/// What launches at load have made before, as bytes, by its portable key.
struct SavedConstants {
  std::vector<ModelFile> files;
  std::map<Digest, Array> arrays;
};

/// What one launch list still lacks of its constants.
class WeightRequest {
 public:
  /// `saved` may be null.
  WeightRequest(const LaunchList& list, const Backend& backend, const SavedConstants* saved);

  /// Those that must run to make the missing constants, in order.
  [[nodiscard]] const std::vector<const Launch*>& launches() const { return launches_; }

  /// Brings literals to the device: those that a run reads, and the first of those that the launches read. It needs no
  /// kernel, so it can go on while they compile.
  void copy_literals();

  /// Runs the launches, for which `executables` are. Returns, by tensor, each constant that a run reads.
  std::vector<Memory> fulfil(std::span<const std::shared_ptr<const Executable>> executables) &&;

 private:
  void find_launches();
  void copy_literal(int tensor, Stream& stream);
  void run(const Launch& launch, const Executable& executable, Stream& stream);

  const LaunchList& list_;
  const Backend& backend_;
  std::vector<const Launch*> launches_;
  // By tensor.
  std::vector<Digest> keys_;
  std::vector<Memory> memory_;
  /// The literals, and what was saved.
  std::vector<const Array*> on_host_;
  std::vector<bool> read_at_run_;
};

}  // namespace fusile
