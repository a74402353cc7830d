#include "fusion/formula.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "graph/winograd_form.h"
#include "nest/term_tests.h"
#include "support/dtype.h"
#include "support/hash.h"

namespace fusile {
namespace {

// Slices of slices can multiply the elements that one output needs: a stencil applied n times reads 3ⁿ paths.
constexpr std::size_t kMaxElements = 8192;

bool depends_on(const Nest& nest, TermId term, TermId earlier) {
  std::unordered_set<TermId> seen;
  for (std::vector pending{term}; !pending.empty();) {
    const TermId id = pending.back();
    pending.pop_back();
    if (id == earlier) return true;
    if (id > earlier && seen.insert(id).second)
      std::ranges::copy(nest.dependencies(nest.terms[id]), std::back_inserter(pending));
  }
  return false;
}

}  // namespace

bool Formula::is_computed(NodeId node) const {
  return placements_[node].inlined || std::ranges::binary_search(members_, node);
}

Index Formula::add_output_axes(const Shape& shape, std::span<const int> order) {
  Index index(shape.size());
  for (const int axis : order) {
    if (shape[axis] == 1) continue;
    const int id = terms_.add_variable(shape[axis]);
    index[axis] = nest().variable(id);
    output_axes_ |= index_bit(id);
  }
  return index;
}

TermId Formula::stored_element(NodeId node, const Index& index) {
  return terms_.cast(element(node, intern(index, kNoTerm)), graph_[node].type.dtype);
}

std::vector<Index> Formula::uses_of(NodeId node) const {
  std::vector<Index> uses;
  for (auto use = elements_.lower_bound({node, 0}); use != elements_.end() && use->first.first == node; ++use) {
    const Access& access = accesses_[use->first.second];
    if (access.guard == kNoTerm) uses.push_back(access.index);
  }
  return uses;
}

Formula::AccessId Formula::intern(Index index, TermId guard) {
  std::uint64_t hash = mix(0, guard);
  for (const Expr& position : index) hash = mix(hash, position.hash());
  const auto [first, last] = accesses_by_hash_.equal_range(hash);
  for (auto entry = first; entry != last; ++entry) {
    if (accesses_[entry->second].guard == guard && accesses_[entry->second].index == index) return entry->second;
  }
  accesses_.push_back({std::move(index), guard});
  return accesses_by_hash_.emplace(hash, static_cast<AccessId>(accesses_.size()) - 1)->second;
}

/// Readers within the kernel must see what those outside do.
bool Formula::is_seen_rounded(NodeId id) const {
  const Rounds rounds = placements_[id].rounds;
  if (rounds == Rounds::Always || std::ranges::binary_search(stored_, id)) return true;
  return rounds == Rounds::IfCopyIsStored &&
         std::ranges::any_of(stored_, [&](NodeId output) { return copies_halves(graph_, output); });
}

TermId Formula::element(NodeId id, AccessId access) {
  if (const auto known = elements_.find({id, access}); known != elements_.end()) return known->second;
  if (members_.size() > 1 && elements_.size() > kMaxElements) throw NestTooLarge("a kernel would be too long");
  const DType dtype = graph_[id].type.dtype;
  TermId term = compute(id, access);
  if (is_half(dtype) && is_seen_rounded(id)) term = terms_.cast(term, dtype);
  term = terms_.cast(term, arithmetic_type(dtype));
  elements_.emplace(std::pair(id, access), term);
  return term;
}

TermId Formula::compute(NodeId id, AccessId access) {
  const Node& node = graph_[id];
  // Only a guard that never holds, or a loop that never runs, can ask for an element of nothing.
  if (placements_[id].is_empty) return terms_.literal(node.type.dtype, scalar_of(node.type.dtype, 0));
  if (is_computed(id) && class_of(node.op) == OpClass::Elementwise) return elementwise(node, access);

  const Access at = accesses_[access];  // A copy: the list grows below.
  if (!is_computed(id)) return load(id, at);
  switch (node.op) {
    case Op::Constant: return terms_.literal(node.type.dtype, read_element(node.get<Literal>().array, 0));
    case Op::Sizes: return listed_size(node, at);
    case Op::Iota: return terms_.index(at.index[node.get<Axis>().axis]);
    case Op::Concat: return concat(node, at);
    case Op::Gather: return gather(id, access);
    case Op::Fft: return bin(id, at);
    case Op::Reduce:
    case Op::WindowReduce: return reduce(node, at);
    case Op::Segment: return segment(id, at);
    case Op::Search: return search(node, at);
    case Op::Dot: return dot(node, at);
    case Op::GroupedDot: return grouped_dot(id, at);
    case Op::Convolution: return convolution(node, at);
    default: return view(node, at);
  }
}

TermId Formula::load(NodeId id, const Access& access) {
  const Node& node = graph_[id];
  Term term{
      .kind = TermKind::Load, .dtype = node.type.dtype, .index = storage_offset(node, access.index), .tensor = id};
  if (access.guard != kNoTerm && !std::ranges::equal(access.index, node.type.shape, provably_within)) {
    term.operands = {access.guard};
  }
  return terms_.add(std::move(term));
}

TermId Formula::listed_size(const Node& node, const Access& access) {
  const std::vector<Expr>& values = node.get<SizeList>().values;
  const Expr position = flatten(access.index, node.type.shape);
  TermId result = terms_.index(values.front());
  for (i64 at = 1; at < std::ssize(values); ++at) {
    result = terms_.select(terms_.nonnegative(position - at), terms_.index(values[at]), result);
  }
  return result;
}

TermId Formula::elementwise(const Node& node, AccessId access) {
  // A guard on a row comes after what it guards, so that its loop can be one of those there.
  if (node.op == Op::Select && graph_[node.operands[0]].op == Op::Broadcast) element(node.operands[1], access);
  std::vector<TermId> operands;
  operands.reserve(node.operands.size());
  for (const NodeId operand : node.operands) operands.push_back(element(operand, access));
  if (node.op == Op::Bitcast)
    operands.front() = terms_.cast(operands.front(), graph_[node.operands.front()].type.dtype);
  const bool converts = node.op == Op::Cast || node.op == Op::Bitcast;
  return terms_.apply(node.op, converts ? node.type.dtype : arithmetic_type(node.type.dtype), std::move(operands));
}

TermId Formula::view(const Node& node, const Access& access) {
  const NodeId operand = node.operands.front();
  ViewedElement viewed = viewed_element(node, graph_[operand].type.shape, access.index);
  TermId inside = kNoTerm;
  for (const Expr& condition : viewed.conditions) inside = terms_.both(inside, terms_.nonnegative(condition));
  const TermId guard = terms_.both(access.guard, inside);
  const TermId value = element(operand, intern(std::move(viewed.index), guard));
  if (inside == kNoTerm) return value;

  const TermId fill = element(node.operands[1], intern(Index(graph_[node.operands[1]].type.shape.size()), kNoTerm));
  // A guarded load already gives zero outside, and a convolution can use a bare load in place.
  const bool widened = terms_[value].kind == TermKind::Apply && terms_[value].op == Op::Cast;
  const Term& source = terms_[widened ? terms_[value].operands.front() : value];
  const auto has_guard = [&](TermId own) {
    const Term& both = terms_[own];
    return own == guard || (applies(both, Op::And) && std::ranges::count(both.operands, guard) > 0);
  };
  const bool is_guarded_load = source.kind == TermKind::Load && std::ranges::any_of(source.operands, has_guard);
  const DType dtype = terms_[fill].dtype;
  if (is_guarded_load && fill == terms_.literal(dtype, scalar_of(dtype, 0))) return value;
  return terms_.select(inside, value, fill);
}

TermId Formula::concat(const Node& node, const Access& access) {
  const int axis = node.get<Axis>().axis;
  TermId result = kNoTerm;
  Expr start = 0;
  for (const NodeId operand : node.operands) {
    const Expr& length = graph_[operand].type.shape[axis];
    Index index = access.index;
    index[axis] = access.index[axis] - start;
    start = start + length;
    const bool is_first = operand == node.operands.front() && result == kNoTerm;
    const TermId reached = is_first ? kNoTerm : terms_.nonnegative(index[axis]);
    const Expr remaining = length - 1 - index[axis];
    if (placements_[operand].is_empty || provably_at_most(index[axis], -1) || provably_at_most(remaining, -1)) continue;
    const TermId guard = terms_.both(access.guard, terms_.both(reached, terms_.nonnegative(remaining)));
    if (length == 1) index[axis] = 0;  // The parts of a stack may then share their loads.
    const TermId value = element(operand, intern(std::move(index), guard));
    result = result == kNoTerm ? value : terms_.select(reached, value, result);
  }
  return result != kNoTerm ? result : terms_.literal(node.type.dtype, scalar_of(node.type.dtype, 0));
}

Expr Formula::checked_position(NodeId gather, TermId index, const Expr& extent, TermId guard) {
  if (const auto direct = terms_.as_index(index); direct && provably_within(*direct, extent)) return *direct;
  Term term{.kind = TermKind::Position, .dtype = DType::Int64, .operands = {index}, .index = extent, .tensor = gather};
  if (guard != kNoTerm) term.operands.push_back(guard);
  for (const IndexVariable& variable : nest().variables) {
    const Term* known = variable.position != kNoTerm ? &terms_[variable.position] : nullptr;
    if (known != nullptr && known->operands == term.operands && known->index == extent) {
      return nest().variable(known->variable);
    }
  }
  // With an extent of one the variable would simplify to zero, and take the check away with it.
  term.variable = terms_.add_variable(extent.bounds().max <= 1 ? Expr(2) : extent);
  return nest().variable(terms_[terms_.add(std::move(term))].variable);
}

Index Formula::selected(NodeId id, AccessId access) {
  const Node& node = graph_[id];
  const Access at = accesses_[access];
  const Shape& table = graph_[node.operands.front()].type.shape;
  Index index;
  auto next_operand = index_operands(node).begin();
  for (const int follows : node.get<GatherAxes>().result_axes) {
    if (follows != GatherAxes::kIndexed) {
      index.push_back(at.index[follows]);
      continue;
    }
    const TermId wanted = terms_.cast(element(*next_operand++, access), DType::Int64);
    index.push_back(checked_position(id, wanted, table[index.size()], at.guard));
  }
  return index;
}

TermId Formula::gather(NodeId id, AccessId access) {
  const TermId guard = accesses_[access].guard;
  const Index index = selected(id, access);
  TermId value = element(graph_[id].operands.front(), intern(Index(index), guard));
  // Data that repeats along an axis has no use for the position there, which must be checked all the same.
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const Atom* variable = index[axis].as_atom();
    if (graph_[id].get<GatherAxes>().result_axes[axis] != GatherAxes::kIndexed || variable == nullptr ||
        variable->kind != AtomKind::Index)
      continue;
    const TermId position = nest().variables[variable->id].position;
    if (position == kNoTerm || depends_on(nest(), value, position)) continue;
    const DType dtype = terms_[value].dtype;
    const TermId holds =
        terms_.apply(Op::NotEqual, DType::Bool, {terms_.index(index[axis]), terms_.literal(DType::Int64, i64{-1})});
    value = terms_.select(holds, value, terms_.literal(dtype, scalar_of(dtype, 0)));
  }
  return value;
}

Index Formula::destination(NodeId node, const Index& index) {
  const Node& update = graph_[node];
  if (update.op == Op::Scatter) return selected(node, intern(index, kNoTerm));
  return viewed_element(update, update.type.shape, index).index;
}

/// A loop takes over an existing axis of the same extent wherever its surroundings do not use that axis. Then the
/// passes of a softmax, and the product that consumes it, all ask for the same elements, which become the same terms.
Formula::Loop Formula::open_loop(const Shape& extents, const Access& around, TermKind kind, IndexSet visited) {
  IndexSet taken = around.guard != kNoTerm ? terms_[around.guard].free : 0;
  for (const Expr& position : around.index) taken |= nest().axes_of(position);
  const IndexSet idle = loop_axes_ & ~enclosing_axes_;
  const std::vector<IndexSet> pools =
      kind == TermKind::Reduce ? std::vector{enclosing_axes_, idle & visited, output_axes_, idle} : std::vector{idle};

  Loop loop{.index = Index(extents.size())};
  std::vector<int> ids(extents.size(), -1);
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    for (const IndexSet pool : pools) {
      if (ids[axis] >= 0) break;
      for (const int id : ids_in(pool & ~taken)) {
        if (nest().variables[id].extent == extents[axis]) ids[axis] = id;
      }
    }
    if (ids[axis] >= 0) taken |= index_bit(ids[axis]);
  }
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1) continue;
    if (ids[axis] < 0) ids[axis] = terms_.add_variable(extents[axis]);
    loop.index[axis] = nest().variable(ids[axis]);
    loop.axes |= index_bit(ids[axis]);
  }
  loop_axes_ |= loop.axes & ~output_axes_;
  return loop;
}

IndexSet Formula::axes_that_visited(NodeId id) const {
  constexpr int kMostSteps = 3;
  IndexSet axes = 0;
  for (int step = 0; step < kMostSteps && axes == 0 && is_computed(id); ++step) {
    for (const Index& use : uses_of(id)) {
      for (const Expr& position : use) axes |= position.indices();
    }
    if (class_of(graph_[id].op) != OpClass::Elementwise) break;
    id = graph_[id].operands.front();
  }
  return axes;
}

TermId Formula::reduce(const Node& node, const Access& access) {
  const Type& operand = graph_[node.operands.front()].type;
  const auto* window = std::get_if<Window>(&node.attributes);
  const Reducer reducer = window != nullptr ? window->reducer : node.get<Reduction>().reducer;
  Shape extents = window != nullptr ? window->sizes : Shape(operand.shape.size(), 1);
  if (window == nullptr) {
    for (const int axis : node.get<Reduction>().axes) extents[axis] = operand.shape[axis];
  }
  const DType dtype = arithmetic_type(node.type.dtype);
  if (placements_[node.operands.front()].is_empty) {
    return terms_.literal(dtype, finds_position(reducer) ? i64{0} : identity_of(reducer, dtype));
  }

  const Loop loop = open_loop(extents, access, TermKind::Reduce, axes_that_visited(node.operands.front()));
  Index index = access.index;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (window != nullptr) {
      index[axis] = (index[axis] * window->strides[axis]) + (loop.index[axis] * window->dilations[axis]);
    } else if (extents[axis] != 1) {
      index[axis] = loop.index[axis];
    }
  }
  const IndexSet outside = std::exchange(enclosing_axes_, enclosing_axes_ | loop.axes);
  std::vector<TermId> operands{element(node.operands.front(), intern(std::move(index), access.guard))};
  enclosing_axes_ = outside;
  if (finds_position(reducer)) operands.push_back(terms_.index(flatten(loop.index, extents)));
  return terms_.add({.kind = TermKind::Reduce,
                     .dtype = dtype,
                     .operands = std::move(operands),
                     .reducer = reducer,
                     .bound = loop.axes});
}

TermId Formula::bin(NodeId id, const Access& access) {
  const Type& type = graph_[id].type;
  const int last = type.rank() - 2;
  // The whole row is transformed whatever the guard says, so it must be one that exists.
  Index row(access.index.begin(), access.index.begin() + last);
  for (int axis = 0; axis < last; ++axis) {
    if (!provably_within(row[axis], type.shape[axis])) row[axis] = max(min(row[axis], type.shape[axis] - 1), 0);
  }
  Term term{.kind = TermKind::Bin,
            .dtype = type.dtype,
            .operands = {transform(id, std::move(row))},
            .index = (2 * access.index[last]) + access.index[last + 1]};
  if (access.guard != kNoTerm && !provably_within(term.index, 2 * type.shape[last])) {
    term.operands.push_back(access.guard);
  }
  return terms_.add(std::move(term));
}

TermId Formula::transform(NodeId id, Index row) {
  const std::pair key(id, intern(row, kNoTerm));
  if (const auto known = transforms_.find(key); known != transforms_.end()) return known->second;
  const Node& node = graph_[id];
  const int axis = terms_.add_variable(graph_[node.operands.front()].type.shape.back());
  row.push_back(nest().variable(axis));
  const AccessId point = intern(std::move(row), kNoTerm);
  return transforms_[key] =
             terms_.add({.kind = TermKind::Transform,
                         .dtype = node.type.dtype,
                         .operands = {element(node.operands[0], point), element(node.operands[1], point)},
                         .index = nest().variable(axis),
                         .bound = index_bit(axis),
                         .inverse = node.get<FftKind>() == FftKind::Inverse});
}

Term Formula::product_of(const Node& node, const Loop& loop, Index left, Index right, TermId guard) {
  const DType dtype = arithmetic_type(node.type.dtype);
  if (placements_[node.operands[0]].is_empty) return {.dtype = dtype, .literal = scalar_of(dtype, 0)};
  const IndexSet outside = std::exchange(enclosing_axes_, enclosing_axes_ | loop.axes);
  // A guard on the columns would otherwise make the left operand, and its gathers, depend on them.
  const bool is_left_safe = std::ranges::equal(left, graph_[node.operands[0]].type.shape, provably_within);
  const TermId a = element(node.operands[0], intern(std::move(left), is_left_safe ? kNoTerm : guard));
  const TermId b = element(node.operands[1], intern(std::move(right), guard));
  enclosing_axes_ = outside;
  return {.kind = TermKind::Contract,
          .dtype = dtype,
          .operands = {terms_.cast(a, dtype), terms_.cast(b, dtype)},
          .bound = loop.axes,
          .operand_dtype = graph_[node.operands[0]].type.dtype,
          .tf32 = multiplication_of(node) == Multiplication::TFloat32};
}

TermId Formula::dot(const Node& node, const Access& access) {
  const auto& axes = node.get<DotAxes>();
  Shape depth;
  for (const int axis : axes.left_contracted) depth.push_back(graph_[node.operands[0]].type.shape[axis]);
  const Loop loop = open_loop(depth, access, TermKind::Contract);

  std::size_t next = axes.left_batch.size();
  const auto operand_index = [&](NodeId operand, const std::vector<int>& batch, const std::vector<int>& contracted) {
    Index index;
    for (int axis = 0; axis < graph_[operand].type.rank(); ++axis) {
      if (const auto found = std::ranges::find(batch, axis); found != batch.end()) {
        index.push_back(access.index[found - batch.begin()]);
      } else if (const auto summed = std::ranges::find(contracted, axis); summed != contracted.end()) {
        index.push_back(loop.index[summed - contracted.begin()]);
      } else {
        index.push_back(access.index[next++]);
      }
    }
    return index;
  };
  Index left = operand_index(node.operands[0], axes.left_batch, axes.left_contracted);
  Index right = operand_index(node.operands[1], axes.right_batch, axes.right_contracted);
  return terms_.add(product_of(node, loop, std::move(left), std::move(right), access.guard));
}

TermId Formula::convolution(const Node& node, const Access& access) {
  const auto& steps = node.get<ConvolutionSteps>();
  const Shape& filter = graph_[node.operands[1]].type.shape;
  const Loop loop = open_loop(Shape(filter.begin() + 1, filter.end()), access, TermKind::Contract);

  const Expr& output_channel = access.index[1];
  const Expr group = steps.groups == 1 ? 0 : floor_div(output_channel, floor_div(filter[0], steps.groups));
  Index input{access.index[0], (group * filter[1]) + loop.index[0]};
  for (std::size_t axis = 0; axis < steps.strides.size(); ++axis) {
    input.push_back((access.index[axis + 2] * steps.strides[axis]) + (loop.index[axis + 1] * steps.dilations[axis]));
  }
  Index weight{output_channel};
  weight.insert(weight.end(), loop.index.begin(), loop.index.end());
  Term product = product_of(node, loop, std::move(input), std::move(weight), access.guard);
  if (target_.has_winograd && product.kind == TermKind::Contract && access.guard == kNoTerm &&
      suits_winograd(node, filter)) {
    const Index& at = access.index;
    const Shape& shape = node.type.shape;
    const Expr point = flatten(Index{at[0], at[2], at[3], loop.index[1], loop.index[2], loop.index[0]},
                               Shape{shape[0], shape[2], shape[3], filter[2], filter[3], filter[1]});
    if (contains(terms_[product.operands[0]].free, point.indices())) {
      product.index = point;
      product.image = {shape[2], shape[3]};
    }
  }
  return terms_.add(std::move(product));
}

}  // namespace fusile
