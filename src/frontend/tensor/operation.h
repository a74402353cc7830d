// What a lazy tensor is waiting for: a composite, and all that it depends on besides the values of its operands.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "flow/source.h"
#include "fusile/tensor.h"
#include "ops/value.h"
#include "support/hash.h"

namespace fusile::lazy {

using ops::Value;
using Values = std::vector<Value>;

struct Function;
struct Operation;

struct TensorType {
  DType dtype = DType::Float32;
  Extents shape;

  bool operator==(const TensorType&) const = default;
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] std::string text() const;
};

/// What a rule sees. It runs once with fixed sizes, which checks them, and again for each plan.
struct RuleCall {
  Graph& graph;
  const Operation& operation;
  Values operands;
  /// For `Operation::sizes`.
  std::span<const Expr> sizes;

  Value operator[](std::size_t position) const { return operands[position]; }
  [[nodiscard]] i64 integer(std::size_t position) const;
  [[nodiscard]] double real(std::size_t position) const { return std::bit_cast<double>(integer(position)); }
  [[nodiscard]] DType dtype(std::size_t position) const { return static_cast<DType>(integer(position)); }
  /// The fixed attributes from `first` on.
  [[nodiscard]] std::vector<i64> integers(std::size_t first = 0) const;
  [[nodiscard]] Shape shape() const { return {sizes.begin(), sizes.end()}; }
};

/// It holds no state, so its address says what it does.
using Rule = Value (*)(const RuleCall&);
using ListRule = Values (*)(const RuleCall&);

enum class Role : std::uint8_t {
  Plain,
  /// An element of the result needs only the same of each operand, so it may take over the memory of one.
  Elementwise,
  /// The same for its first operand alone.
  Update,
  /// The operand, without a derivative.
  Detached,
  /// Its kernels are better for knowing the sizes, apart from a leading one.
  Tiled,
  /// A slice of the leading axis, as a loop takes the next batch: its start is expected to change.
  Batch,
  // Those that follow have bodies.
  Transform,
  /// The body for each member of a batch. The operands and the results are the body's.
  Map,
  /// A function that was traced before. It runs as a program of its own.
  Call,
  /// The bodies are the arms. The operands are the condition, and the parameters of each arm.
  Branch,
  /// The bodies are the condition and the step. The operands are the carried values, and the further parameters of
  /// each body.
  Loop,
};

struct Operation {
  std::string_view name;
  Role role = Role::Plain;
  std::vector<i64> fixed;
  /// Attributes that may differ between the runs of one plan: extents, and positions as `as_position` gives them. Those
  /// of the bodies are added.
  std::vector<i64> sizes;
  std::vector<std::shared_ptr<const Function>> bodies;
  std::shared_ptr<const Source> model;
  /// Once this is gone, the model is never called again.
  std::weak_ptr<const void> model_owner;
  /// Given with bodies, and else inferred.
  std::vector<TensorType> results;
  /// Whether it is elementwise, and was found to give its first operand.
  bool is_identity = false;
  Rule rule = nullptr;
  ListRule list_rule = nullptr;
  /// Of all that is not a size, and of all.
  Digest structure;
  Digest identity;

  [[nodiscard]] Values trace(Graph& graph, Values operands, std::span<const Expr> values_of_sizes) const;
};

inline i64 as_fixed(double real) { return std::bit_cast<i64>(real); }
inline i64 as_fixed(DType dtype) { return static_cast<i64>(dtype); }

/// Unlike an extent, a position has no bearing on how much work there is.
inline i64 as_position(i64 position) { return ~position; }
inline bool is_position(i64 size) { return size < 0; }
inline i64 value_of_size(i64 size) { return is_position(size) ? ~size : size; }

/// The operation with its digests and the types of its results. Throws if the operands do not fit. The answer is
/// remembered, so a loop pays one look-up.
std::shared_ptr<const Operation> complete(Operation operation, const Tensors& operands);

/// Numbers that are hashed as they come.
class Fingerprint {
 public:
  void add(std::integral auto number) { words_.push_back(static_cast<std::uint64_t>(number)); }
  void add(const Digest& digest) { words_.insert(words_.end(), {digest.high, digest.low}); }
  void add(const TensorType& type) {
    add(as_fixed(type.dtype));
    add_all(type.shape);
  }
  void add_all(const auto& list) {
    add(list.size());
    for (const auto& item : list) add(item);
  }
  void clear() { words_.clear(); }
  [[nodiscard]] std::size_t length() const { return words_.size(); }
  /// Of what had been added when it had that length.
  [[nodiscard]] Digest digest(std::size_t length) const {
    return digest_of(words_.data(), length * sizeof(std::uint64_t));
  }
  [[nodiscard]] Digest digest() const { return digest(length()); }

 private:
  std::vector<std::uint64_t> words_;
};

struct DigestHash {
  std::size_t operator()(const Digest& digest) const { return digest.low; }
};

}  // namespace fusile::lazy
