#include "flow/lists.h"

#include <utility>

#include "flow/numbers.h"
#include "ops/views.h"

namespace fusile::flow {

void refuse_list() { fail("expected a tensor, got a sequence or an empty optional"); }

void refuse_as_sequence(bool is_absent) {
  fail("expected a sequence, got {}", is_absent ? "an empty optional" : "a tensor");
}

Value Lists::add(List list) {
  const Value handle = ops::scalar(graph_, DType::Bool, 0);
  lists_.emplace(handle.id, std::move(list));
  return handle;
}

const List* Lists::find(Value value) const {
  const auto found = lists_.find(value.id);
  return found != lists_.end() ? &found->second : nullptr;
}

void Lists::require_tensor(const std::optional<Value>& value) const {
  if (value && find(*value) != nullptr) refuse_list();
}

std::optional<Value> Lists::apply(const ListOperation& operation, const Operands& operands) {
  using Kind = ListOperation::Kind;
  const Kind kind = operation.kind;
  if (kind == Kind::Absent) return add({.is_absent = true});
  const List* list = find(operands.front().value());
  if (kind == Kind::Decode || kind == Kind::Encode || (list != nullptr && list->origin != kAbsent)) return std::nullopt;
  if (kind == Kind::IsPresent) return ops::scalar(graph_, DType::Bool, list != nullptr && list->is_absent ? 0 : 1);
  if (kind == Kind::AtOrSelf && list == nullptr) return operands.front();
  if (list == nullptr || list->is_absent) refuse_as_sequence(list != nullptr);
  if (kind == Kind::Length) return ops::from_size(graph_, std::ssize(list->items));
  if (kind == Kind::Concat) return ops::concat(list->items, operation.axis);
  if (kind == Kind::Stack) {
    Values rows;
    for (const Value item : list->items) rows.push_back(ops::expand_dims(item, {operation.axis}));
    return ops::concat(rows, operation.axis);
  }

  const std::optional<i64> position = operands[1] ? constant_of(*operands[1]) : std::nullopt;
  if (operands[1] && !position) return std::nullopt;
  const std::ptrdiff_t index = operation.index_of(position, list->items.size());
  if (kind == Kind::At || kind == Kind::AtOrSelf) return list->items[index];
  Values items = list->items;
  if (kind == Kind::Erase) {
    items.erase(items.begin() + index);
  } else {
    require_tensor(operands[2]);
    items.insert(items.begin() + index, operands[2].value());
  }
  return add({std::move(items)});
}

}  // namespace fusile::flow
