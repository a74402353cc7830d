// The lists of one trace. Each stands among the values as a node of its own that no other reads.
#pragma once

#include <optional>
#include <unordered_map>

#include "flow/script.h"

namespace fusile::flow {

struct List {
  Values items;
  bool is_absent = false;
  /// If it comes from before the trace, which then does not look into it: a variant would serve one length only.
  Variable origin = kAbsent;
};

class Lists {
 public:
  explicit Lists(Graph& graph) : graph_(graph) {}

  Value add(List list);
  /// Null for a tensor.
  [[nodiscard]] const List* find(Value value) const;
  /// Throws if it is a list.
  void require_tensor(const std::optional<Value>& value) const;

  /// Nothing if only the host can do it, during a run.
  std::optional<Value> apply(const ListOperation& operation, const Operands& operands);

 private:
  Graph& graph_;
  std::unordered_map<NodeId, List> lists_;
};

/// The refusals of a list in a tensor's place, and of anything else in a sequence's.
[[noreturn]] void refuse_list();
[[noreturn]] void refuse_as_sequence(bool is_absent);

}  // namespace fusile::flow
