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

TermId Formula::segment(NodeId id, const Access& access) {
  const Node& node = graph_[id];
  const Reducer reducer = node.get<Reduction>().reducer;
  const int axis = node.get<Reduction>().axes.front();
  const DType dtype = arithmetic_type(node.type.dtype);
  if (placements_[node.operands[0]].is_empty) return terms_.literal(dtype, identity_of(reducer, dtype));
  const Expr& entries = graph_[node.operands[0]].type.shape[axis];
  Index index = clamped(access.index, node.type.shape);
  const Expr row = index[axis];

  const auto offset = [&](const Expr& at) {
    return terms_.cast(element(node.operands[1], intern({at}, kNoTerm)), DType::Int64);
  };
  const auto bound = [&](TermId given, TermId least) {
    const TermId is_early = terms_.apply(Op::Less, DType::Bool, {given, least});
    const TermId wanted = terms_.select(is_early, terms_.index(entries + 1), given);
    return terms_.index(checked_position(id, wanted, entries + 1, kNoTerm));
  };
  const TermId begin = bound(offset(row), terms_.index(0));
  const TermId end = bound(offset(row + 1), begin);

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
