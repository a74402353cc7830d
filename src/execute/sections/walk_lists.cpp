// The part of a walk that handles lists. Their items stay where they lie, until they are joined.
#include <utility>

#include "execute/sections/walk.h"
#include "flow/lists.h"
#include "support/text.h"

namespace fusile::sections {
namespace {

const std::vector<DatumPtr>& items_of(const Datum& list) {
  if (!list.items || list.is_absent) flow::refuse_as_sequence(list.is_absent);
  return *list.items;
}

i64 count_of(std::span<const i64> shape) {
  i64 count = 1;
  for (const i64 size : shape) count = checked_multiply(count, size);
  return count;
}

}  // namespace

DatumPtr Walk::join(std::vector<DatumPtr> parts, i64 axis, bool adds_axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  // As in a traced concatenation, an empty vector goes with any shape.
  const auto is_empty_vector = [](const DatumPtr& part) { return part->shape == std::vector<i64>{0}; };
  if (!adds_axis && !std::ranges::all_of(parts, is_empty_vector)) std::erase_if(parts, is_empty_vector);
  const Datum& first = *parts.front();
  const int rank = static_cast<int>(first.shape.size()) + (adds_axis ? 1 : 0);
  if (rank > kMaxRank) fail("the result would have a rank above the limit of {}", kMaxRank);
  const int along = ops::normalize_axis(axis, rank);

  auto whole = std::make_shared<Datum>(first.dtype, first.shape);
  if (adds_axis) whole->shape.insert(whole->shape.begin() + along, 0);
  whole->shape[along] = 0;
  for (int i = 0; i < rank; ++i)
    whole->steady.sizes[i] = i != along && first.steady.sizes[adds_axis && i > along ? i - 1 : i];
  for (const DatumPtr& part : parts) {
    if (part->items) flow::refuse_list();
    std::vector<i64> shape = part->shape;
    const i64 length =
        !adds_axis && shape.size() == first.shape.size() ? std::exchange(shape[along], first.shape[along]) : 1;
    if (part->dtype != first.dtype || shape != first.shape) {
      fail("{}{} and {}{} cannot be joined along axis {}", name_of(first.dtype), shape_text(first.shape),
           name_of(part->dtype), shape_text(part->shape), axis);
    }
    whole->shape[along] = checked_add(whole->shape[along], length);
  }
  if (executor_ == nullptr) return whole;

  const i64 count = element_count(*whole);
  executor_->place(*whole, executor_->allocate(bytes_of(whole->dtype, count)));
  if (count == 0) return whole;
  const i64 rows = count_of(std::span(whole->shape).first(along));
  const DatumPtr matrix = view_of(whole, {rows, count / rows});
  i64 column = 0;
  for (const DatumPtr& part : parts) {
    executor_->copy_columns(matrix->array.value(), column, part);
    column += element_count(*part) / rows;
  }
  return whole;
}

DatumPtr Walk::decode(const TensorInfo& port, const DatumPtr& elements, const DatumPtr& shapes) {
  const std::vector<i64> table = read(shapes);
  std::vector<DatumPtr> items;
  i64 first = 0;
  for (std::span<const i64> rest = table; !rest.empty();) {
    const std::span<const i64> shape = rest.subspan(1, rest.front());
    items.push_back(view_of(elements, {shape.begin(), shape.end()}, first));
    first += count_of(shape);
    rest = rest.subspan(1 + shape.size());
  }
  if (port.is_optional && items.empty()) return list_of({}, true);
  return port.is_sequence ? list_of(std::move(items)) : items.front();
}

std::vector<DatumPtr> Walk::encode(const TensorInfo& port, const DatumPtr& value) {
  std::vector<DatumPtr> items;
  if (!port.is_optional || !value->is_absent) items = port.is_sequence ? items_of(*value) : std::vector{value};
  std::vector<i64> table;
  for (DatumPtr& item : items) {
    if (item->items) flow::refuse_list();
    if (item->dtype != port.dtype)
      fail("it is declared to hold {}, but holds {}", name_of(port.dtype), name_of(item->dtype));
    table.push_back(std::ssize(item->shape));
    table.insert(table.end(), item->shape.begin(), item->shape.end());
    item = view_of(item, {element_count(*item)});
  }
  items.push_back(std::make_shared<const Datum>(port.dtype, std::vector<i64>{0}));
  const Array shapes(DType::Int64, {std::ssize(table)});
  std::ranges::copy(table, static_cast<i64*>(shapes.data()));
  return {join(std::move(items), 0, false),
          std::make_shared<const Datum>(Datum{.dtype = DType::Int64, .shape = shapes.shape(), .array = shapes})};
}

std::vector<DatumPtr> Walk::run_on_list(const flow::ListOperation& operation, const std::vector<DatumPtr>& operands) {
  using Kind = flow::ListOperation::Kind;
  const DatumPtr& list = operands.front();
  switch (operation.kind) {
    case Kind::IsPresent: return {number(list->is_absent ? 0 : 1, DType::Bool)};
    case Kind::Length: return {number(std::ssize(items_of(*list)))};
    case Kind::Concat:
    case Kind::Stack: return {join(items_of(*list), operation.axis, operation.kind == Kind::Stack)};
    case Kind::Decode: return {decode(operation.port, list, operands[1])};
    case Kind::Encode: return encode(operation.port, list);
    default: break;
  }
  const std::optional<i64> position = operands[1] ? std::optional(read(operands[1]).front()) : std::nullopt;
  const std::ptrdiff_t index = operation.index_of(position, items_of(*list).size());
  if (operation.kind == Kind::At || operation.kind == Kind::AtOrSelf) return {(*list->items)[index]};
  std::vector<DatumPtr> items = *list->items;
  if (operation.kind == Kind::Erase) {
    items.erase(items.begin() + index);
  } else {
    if (operands[2]->items) flow::refuse_list();
    items.insert(items.begin() + index, operands[2]);
  }
  return {list_of(std::move(items))};
}

}  // namespace fusile::sections
