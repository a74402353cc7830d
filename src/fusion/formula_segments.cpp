// The part of Formula for the loops whose bounds are data.
#include "fusion/formula.h"
#include "support/dtype.h"

namespace fusile {
namespace {

/// Under a guard a position may lie outside. Clamped, it needs no guard in the loop, whose result is then not used.
Expr clamped(const Expr& position, const Expr& extent) {
  return provably_within(position, extent) ? position : max(min(position, extent - 1), 0);
}

Index clamped(Index index, const Shape& shape) {
  for (std::size_t axis = 0; axis < index.size(); ++axis) index[axis] = clamped(index[axis], shape[axis]);
  return index;
}

}  // namespace

TermId Formula::checked_offset(NodeId culprit, NodeId offsets, const Expr& position, TermId least, const Expr& most) {
  const TermId given = terms_.cast(element(offsets, intern({position}, kNoTerm)), DType::Int64);
  const TermId is_early = terms_.apply(Op::Less, DType::Bool, {given, least});
  const TermId wanted = terms_.select(is_early, terms_.index(most + 1), given);
  return terms_.index(checked_position(culprit, wanted, most + 1, kNoTerm));
}

Ragged Formula::bounds_of_group(NodeId id, const Expr& group) {
  const NodeId ends = graph_[id].operands[2];
  const Expr& rows = graph_[graph_[id].operands[0]].type.shape.front();
  const TermId zero = terms_.index(0);
  const TermId earlier_end = checked_offset(id, ends, max(group - 1, 0), zero, rows);
  const TermId begin = terms_.select(terms_.nonnegative(group - 1), earlier_end, zero);
  const TermId end = terms_.apply(Op::Max, DType::Int64, {checked_offset(id, ends, group, begin, rows), begin});
  return {.group = group, .begin = begin, .end = end};
}

Expr Formula::group_axis(NodeId id, const Expr& row) {
  const NodeId ends = graph_[id].operands[2];
  const std::pair key(ends, intern({row}, kNoTerm));
  if (const auto known = groups_.find(key); known != groups_.end()) return known->second;
  const Expr& groups = graph_[ends].type.shape.front();
  const Expr group = nest().variable(terms_.add_variable(groups));
  if (!nest().ragged) {
    const Expr& rows = graph_[id].type.shape.front();
    Ragged ragged = bounds_of_group(id, group);
    const TermId least_end = terms_.select(terms_.nonnegative(group + 1 - groups), terms_.index(rows), terms_.index(0));
    ragged.end = terms_.apply(Op::Max, DType::Int64, {ragged.end, least_end});
    // Without an axis for its rows, the nest is refused.
    if (nest().axes_flattened_by(row) && nest().extent(row.indices()) == rows) ragged.row = row;
    nest().ragged = ragged;
  }
  return groups_[key] = group;
}

TermId Formula::grouped_outer(NodeId id, const Access& access) {
  const Node& node = graph_[id];
  const Index& index = access.index;
  const Loop loop = open_loop({graph_[node.operands[0]].type.shape[0]}, access, TermKind::Contract);
  Ragged ragged = bounds_of_group(id, index[0]);
  ragged.is_depth = true;
  // Without an axis for the rows of its groups, the nest is refused.
  if (access.guard == kNoTerm) ragged.row = loop.index[0];
  nest().ragged = ragged;
  nest().rows = nest().axes_of(index[1]);
  Term product = product_of(node, loop, {loop.index[0], index[1]}, {loop.index[0], index[2]}, access.guard);
  product.index = flatten(index, node.type.shape);
  return terms_.add(std::move(product));
}

TermId Formula::grouped_dot(NodeId id, const Access& access) {
  const Node& node = graph_[id];
  if (placements_[node.operands[0]].is_empty) return terms_.literal(node.type.dtype, 0.0);
  if (sums_rows_of_groups(node)) return grouped_outer(id, access);
  const Shape& matrices = graph_[node.operands[1]].type.shape;
  const Expr& row = access.index[0];
  const Expr& column = access.index[1];
  const Expr group = group_axis(id, row);
  const Loop loop = open_loop({matrices[1]}, access, TermKind::Contract);
  Term product = product_of(node, loop, {row, loop.index[0]}, {group, loop.index[0], column}, access.guard);
  // So it has all three axes, even if an operand repeats along one.
  product.index = flatten(Index{group, row, column}, Shape{matrices[0], node.type.shape[0], matrices[2]});
  return terms_.add(std::move(product));
}

TermId Formula::segment(NodeId id, const Access& access) {
  const Node& node = graph_[id];
  const Reducer reducer = node.get<Reduction>().reducer;
  const int axis = node.get<Reduction>().axes.front();
  const DType dtype = arithmetic_type(node.type.dtype);
  if (placements_[node.operands[0]].is_empty) return terms_.literal(dtype, identity_of(reducer, dtype));
  const Expr& entries = graph_[node.operands[0]].type.shape[axis];
  Index index = clamped(access.index, node.type.shape);
  const Expr row = index[axis];

  const TermId begin = checked_offset(id, node.operands[1], row, terms_.index(0), entries);
  const TermId end = checked_offset(id, node.operands[1], row + 1, begin, entries);
  const int entry = terms_.add_variable(entries);
  index[axis] = nest().variable(entry);
  const TermId value = element(node.operands[0], intern(std::move(index), kNoTerm));
  return terms_.add({.kind = TermKind::Segment,
                     .dtype = dtype,
                     .operands = {value, begin, end},
                     .reducer = reducer,
                     .index = row,
                     .bound = index_bit(entry)});
}

TermId Formula::search(const Node& node, const Access& access) {
  if (placements_[node.operands[0]].is_empty) return terms_.index(0);
  Index index = clamped(access.index, node.type.shape);
  const TermId wanted = element(node.operands[1], intern(index, kNoTerm));
  const int probe = terms_.add_variable(graph_[node.operands[0]].type.shape.back());
  index.back() = nest().variable(probe);
  const TermId key = element(node.operands[0], intern(std::move(index), kNoTerm));
  return terms_.add({.kind = TermKind::Search,
                     .dtype = DType::Int64,
                     .operands = {terms_.apply(Op::Less, DType::Bool, {key, wanted})},
                     .bound = index_bit(probe)});
}

}  // namespace fusile
