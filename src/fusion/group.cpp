#include "fusion/group.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <ranges>
#include <set>

#include "fusion/formula.h"
#include "fusion/hazards.h"
#include "graph/filling.h"
#include "graph/folds.h"
#include "graph/narrow_groups.h"
#include "nest/axis_roles.h"
#include "nest/code_length.h"
#include "nest/rewrites/paired_halves.h"
#include "nest/shapes/matvec.h"
#include "nest/stages.h"
#include "nest/tile_reductions.h"

namespace fusile {
namespace {

// A nest with more stores takes on only those that share its work. Its code would grow for nothing, in one block.
constexpr std::size_t kMostUnrelatedStores = 8;
// Of each concatenation, a nest asks only the next few parts whether they can join it.
constexpr std::size_t kMostAskedParts = 8;

/// Whether `offset` takes each value in [0, size) exactly once.
bool covers_once(const Nest& nest, const Expr& offset, const Expr& size) {
  return nest.axes_flattened_by(offset) && nest.extent(offset.indices()) == size;
}

bool is_update(const Node& node) { return class_of(node.op) == OpClass::Update; }

bool recomputes(const Graph& graph, const std::vector<NodeId>& nodes) {
  return std::ranges::any_of(nodes, [&](NodeId node) { return on_chip_origin(graph[node]) != nullptr; });
}

/// The node whose elements a kernel writes to `output`, or scans or sorts into it.
NodeId written_value(const Graph& graph, NodeId output) {
  if (graph[output].op == Op::Scan || graph[output].op == Op::Sort) return graph[output].operands[0];
  return is_update(graph[output]) ? graph[output].operands[1] : output;
}

/// What one nest iterates over: an output, the part of a concatenated output that one operand fills, or the new
/// elements of an update.
struct Piece {
  NodeId output;
  NodeId value;
  int axis = 0;
  Expr start;
  /// Where two operands alternate along the last axis, the second. They tend to share their work and their memory.
  std::optional<NodeId> twin;

  bool operator==(const Piece&) const = default;
};

/// Which further outputs a nest takes on.
enum class Company : std::uint8_t { Related, SharingWork, AlreadyComputed };

bool differ_only_in_ones(const Shape& a, const Shape& b) {
  const auto but_ones = std::views::filter([](const Expr& size) { return size != 1; });
  return std::ranges::equal(a | but_ones, b | but_ones);
}

/// Finds an index for `output` that shares the work that `formula` already holds.
std::optional<Index> shared_index(const Graph& graph, Formula& formula, NodeId output, Company company) {
  const Shape& shape = graph[output].type.shape;
  std::optional<Index> fallback;
  std::vector<NodeId> pending{output};
  std::set<NodeId> seen{output};
  // Through elementwise nodes and reshapes, elements correspond by their row-major position.
  for (std::size_t next = 0; next < pending.size(); ++next) {
    const Node& node = graph[pending[next]];
    if (company == Company::SharingWork && next > 0 && node.op == Op::Broadcast &&
        product(graph[node.operands.front()].type.shape) == 1) {
      continue;
    }
    for (const Index& use : formula.uses_of(pending[next])) {
      Index index = reshape_index(use, node.type.shape, shape);
      if (covers_once(formula.nest(), flatten(index, shape), product(shape))) return index;
      // Splitting axes may yet show that it does, unless it is gathered.
      const Expr position = flatten(index, shape);
      if (!fallback && next == 0 && formula.nest().axes_of(position) == position.indices()) fallback = std::move(index);
    }
    const bool keeps_positions = class_of(node.op) == OpClass::Elementwise || node.op == Op::Reshape;
    if (company == Company::AlreadyComputed || !keeps_positions || !formula.is_computed(pending[next])) continue;
    for (const NodeId operand : node.operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return fallback;
}

/// The same for a transposed copy of a product's result, which would cost far more to compute again than to scatter.
std::optional<Index> transposed_index(const Graph& graph, Formula& formula, NodeId output) {
  if (graph[output].op == Op::Copy) output = graph[output].operands.front();
  if (graph[output].op != Op::Transpose || !formula.is_computed(output) ||
      formula.nest().count(TermKind::Contract) == 0)
    return std::nullopt;
  const NodeId source = graph[output].operands.front();
  const std::optional<Index> use = shared_index(graph, formula, source, Company::AlreadyComputed);
  if (!use || !holds_loop(formula.nest(), formula.stored_element(source, *use))) return std::nullopt;
  Index index;
  for (const int axis : graph[output].get<Permutation>().axes) index.push_back((*use)[axis]);
  return index;
}

void add_store(Formula& formula, const Graph& graph, const Piece& piece, const Index& index) {
  const TermId value = formula.stored_element(piece.value, index);
  Index destination = is_update(graph[piece.output]) ? formula.destination(piece.output, index) : index;
  if (piece.start != 0) destination[piece.axis] = destination[piece.axis] + piece.start;
  IndexSet axes = 0;
  for (const Expr& position : index) axes |= position.indices();
  formula.nest().stores.push_back({piece.output, storage_offset(graph[piece.output], destination), value, axes});
  if (piece.twin) add_store(formula, graph, {piece.output, *piece.twin, piece.axis, 1}, index);
}

/// When the scheduler is asked: about the whole launch only, or also about each nest as it is made.
enum class Asking : std::uint8_t { AtTheEnd, EachNest };

class Nester {
 public:
  Nester(const PlanningContext& context, const Group& group, Asking asking)
      : context_(context), graph_(context.graph), nodes_(group.nodes), stored_(group.outputs), asking_(asking) {}

  /// Gives each piece in turn a nest, unless an earlier nest could take it on.
  std::variant<std::vector<Nest>, Refusal> nests_for(const std::vector<NodeId>& outputs) const {
    Pending pending;
    for (const NodeId output : outputs) {
      const std::vector<Piece> pieces = pieces_of(output);
      if (!pieces.empty()) pending.emplace_back(pieces.begin(), pieces.end());
    }
    std::vector<Nest> nests;
    while (!pending.empty()) {
      const Piece piece = pending.front().front();
      pending.front().pop_front();
      auto nest = nest_for(piece, pending, Company::Related);
      if (std::holds_alternative<Refusal>(nest) && pending.size() > 1) {
        nest = nest_for(piece, pending, Company::AlreadyComputed);
      }
      if (const auto* refusal = std::get_if<Refusal>(&nest)) return *refusal;
      nests.push_back(std::get<Nest>(std::move(nest)));
      std::erase_if(pending, [](const std::deque<Piece>& pieces) { return pieces.empty(); });
    }
    return nests;
  }

 private:
  /// By output, the pieces that have no nest yet.
  using Pending = std::vector<std::deque<Piece>>;

  [[nodiscard]] std::vector<Piece> pieces_of(NodeId output) const {
    const Node& node = graph_[output];
    if (node.op != Op::Concat) return {{.output = output, .value = written_value(graph_, output)}};
    std::vector<Piece> pieces;
    const int axis = node.get<Axis>().axis;
    const auto is_single = [&](NodeId part) { return graph_[part].type.shape[axis] == 1; };
    if (axis == storage_order(node).back() && node.operands.size() == 2 &&
        std::ranges::all_of(node.operands, is_single)) {
      return {{.output = output, .value = node.operands[0], .axis = axis, .twin = node.operands[1]}};
    }
    Expr start = 0;
    for (const NodeId operand : node.operands) {
      if (!context_.placements[operand].is_empty) pieces.push_back({output, operand, axis, start});
      start = start + graph_[operand].type.shape[axis];
    }
    return pieces;
  }

  /// Where the nest for `piece` can also write `other`.
  std::optional<Index> index_for(const Piece& other, Formula& formula, const Piece& piece, const Index& index,
                                 Company company) const {
    const Node& node = graph_[other.output];
    const Shape& written = graph_[other.value].type.shape;
    const bool is_part = node.op == Op::Concat;
    if (node.op == Op::Scan || node.op == Op::Sort || (is_part && company == Company::AlreadyComputed))
      return std::nullopt;
    std::optional<Index> shared = shared_index(graph_, formula, other.value, company);
    if (!shared) shared = transposed_index(graph_, formula, other.value);
    // The offset of a part or of an update will not show later whether the nest visits each new element once.
    if (shared && (is_part || is_update(node)) &&
        !covers_once(formula.nest(), flatten(*shared, written), product(written))) {
      shared.reset();
    }
    // A part that is cheap to compute again is better off with loops of its own.
    if (is_part)
      return shared && holds_loop(formula.nest(), formula.stored_element(other.value, *shared)) ? shared : std::nullopt;
    const Shape& own = graph_[piece.value].type.shape;
    const bool is_alike = differ_only_in_ones(written, own) && node.layout == graph_[piece.output].layout;
    if (shared || company != Company::Related || !is_alike) return shared;
    return written == own ? index : reshape_index(index, own, written);
  }

  /// Removes from `others` those that the nest takes on. The first are of the same output as `piece`.
  [[nodiscard]] std::variant<Nest, Refusal> nest_for(const Piece& piece, Pending& others, Company company) const {
    Formula formula(graph_, context_.placements, nodes_, stored_, context_.setting.target);
    const Shape& shape = graph_[piece.value].type.shape;
    const Index index = formula.add_output_axes(
        shape, storage_order(graph_[is_update(graph_[piece.output]) ? piece.value : piece.output]));
    add_store(formula, graph_, piece, index);
    formula.nest().stores.front().axes = formula.output_axes();
    if (graph_[piece.output].op == Op::Scan) return as_scan(std::move(formula.nest()), graph_[piece.output], index);
    if (graph_[piece.output].op == Op::Sort) return as_sort(std::move(formula.nest()), index.back().indices());
    // One piece of each output at most, so that a store tells which piece it is.
    std::map<NodeId, std::pair<std::deque<Piece>*, Piece>> taken;
    // Parts join only what the nest already computes, so they are asked last.
    for (const bool asks_parts : {false, true}) {
      for (std::deque<Piece>& pieces : others | std::views::drop(1)) {
        if ((graph_[pieces.front().output].op == Op::Concat) != asks_parts) continue;
        if (company == Company::Related && taken.size() + 1 == kMostUnrelatedStores) company = Company::SharingWork;
        for (const Piece& other : pieces | std::views::take(kMostAskedParts)) {
          const std::optional<Index> shared = index_for(other, formula, piece, index, company);
          if (!shared) continue;
          add_store(formula, graph_, other, *shared);
          taken.emplace(other.output, std::pair(&pieces, other));
          break;
        }
      }
    }

    const bool is_recomputed = recomputes(graph_, nodes_);
    std::optional<Nest> unsplit;
    if (is_recomputed || formula.nest().count(TermKind::Contract) > 1) unsplit = formula.nest();
    const auto is_narrow = [&](NodeId id) { return has_narrow_groups(graph_, graph_[id], context_.setting.target); };
    const bool splits_axes = std::ranges::none_of(nodes_, is_narrow);
    Nest nest = expose_structure(std::move(formula.nest()), splits_axes);
    std::optional<Refusal> refusal = assign_roles(nest, context_.setting.target);
    // Heads that share an operand of one product may be a batch of another. Unsplit, both agree.
    if (unsplit && (is_recomputed ? refusal.has_value() : refusal == Refusal::DifferentRows)) {
      Nest whole = expose_structure(*unsplit, /*splits_axes=*/false);
      if (!is_recomputed && whole.count(TermKind::Contract) < nest.count(TermKind::Contract)) return *refusal;
      nest = std::move(whole);
      refusal = assign_roles(nest, context_.setting.target);
    }
    while (!refusal && drop_stores_that_do_not_fit(nest)) {
      nest = remap(nest, VariableMap::identity(nest));
      refusal = assign_roles(nest, context_.setting.target);
    }
    if (refusal) return *refusal;
    if (is_matvec(nest, context_.setting.target) && nest.count(TermKind::Segment) == 0)
      nest = pair_halves(std::move(nest));
    form_stages(nest, context_.setting);
    if (asking_ == Asking::EachNest) {
      const auto answer = context_.scheduler.estimate(std::span(&nest, 1), context_.tensors, context_.setting);
      if (const auto* refused = std::get_if<Refusal>(&answer)) return *refused;
    }
    for (const Store& store : nest.stores) {
      const auto joined = taken.extract(store.tensor);
      if (!joined) continue;
      const auto& [pieces, other] = joined.mapped();
      pieces->erase(std::ranges::find(*pieces, other));
    }
    return nest;
  }

  /// Its axes are not split, so that the scanned one stays whole.
  [[nodiscard]] std::variant<Nest, Refusal> as_scan(Nest nest, const Node& scan, const Index& index) const {
    const auto& [reducer, axes] = scan.get<Reduction>();
    const IndexSet along = index[axes.front()].indices();
    nest.rows = nest.stores.front().axes & ~along;
    if (along != 0) nest.scan = reducer;
    nest = remap(nest, VariableMap::identity(nest));
    if (std::ranges::any_of(nest.terms, &Term::is_loop)) return Refusal::Scans;
    form_stages(nest, context_.setting);
    return nest;
  }

  [[nodiscard]] std::variant<Nest, Refusal> as_sort(Nest nest, IndexSet along) const {
    Store& store = nest.stores.front();
    nest.rows = store.axes & ~along;
    nest.sorts = along != 0;
    const Term key{.kind = TermKind::Apply, .dtype = DType::Int64, .operands = {store.value}, .op = Op::Cast};
    store.value = static_cast<TermId>(nest.terms.size());
    nest.terms.push_back(nest.sorts ? key : Term{.dtype = DType::Int64, .literal = i64{0}});
    nest = remap(nest, VariableMap::identity(nest));
    if (std::ranges::any_of(nest.terms, &Term::is_loop)) return Refusal::Sorts;
    form_stages(nest, context_.setting);
    return nest;
  }

  bool drop_stores_that_do_not_fit(Nest& nest) const {
    const bool reduces_tiles = find_tile_reductions(nest, context_.setting.target).has_value();
    const auto misfits = std::ranges::remove_if(nest.stores.begin() + 1, nest.stores.end(), [&](const Store& store) {
      const Node& node = graph_[store.tensor];
      if (!contains(store.axes, nest.outer()) && !reduces_tiles) return true;
      if (is_update(node) || node.op == Op::Concat) return false;
      return (store.axes & ~(nest.has_ragged_rows() ? nest.batch : 0)) != store.offset.indices() ||
             !covers_once(nest, store.offset, product(node.type.shape));
    });
    const bool dropped = !misfits.empty();
    nest.stores.erase(misfits.begin(), misfits.end());
    return dropped;
  }

  const PlanningContext& context_;
  const Graph& graph_;
  const std::vector<NodeId>& nodes_;
  const std::vector<NodeId>& stored_;
  Asking asking_;
};

/// Fills in the nodes that the outputs need, and the inputs that those read.
void collect_members(const PlanningContext& context, const std::vector<NodeId>& candidates, Group& group) {
  std::set<NodeId> pending(group.outputs.begin(), group.outputs.end());
  while (!pending.empty()) {
    const NodeId node = pending.extract(std::prev(pending.end())).value();
    const bool is_member = std::ranges::binary_search(candidates, node);
    (is_member ? group.nodes : group.inputs).push_back(node);
    if (is_member) pending.insert(context.placements[node].sources.begin(), context.placements[node].sources.end());
  }
  std::ranges::reverse(group.nodes);
  std::ranges::reverse(group.inputs);
  for (const NodeId output : group.outputs) {
    if (!is_update(context.graph[output])) continue;
    const NodeId old = context.graph[output].operands.front();
    if (!is_being_filled(context.graph, old) || !std::ranges::binary_search(group.nodes, old))
      group.overwritten.push_back(old);
  }
}

/// Compile time grows faster than the code does.
bool is_too_long(const Nest& nest, const Target& target) {
  constexpr int kTermsPerOperation = 4;
  return length_of_terms(nest) > kTermsPerOperation * target.max_operations;
}

std::variant<std::vector<Nest>, Refusal> best_nests(const PlanningContext& context, const Group& group, Asking asking) {
  // The last output comes first: no other can need it, and it may well need the others.
  std::vector<NodeId> outputs(group.outputs.rbegin(), group.outputs.rend());
  std::erase_if(outputs,
                [&](NodeId output) { return context.placements[written_value(context.graph, output)].is_empty; });
  const Nester nester(context, group, asking);
  auto nests = nester.nests_for(outputs);

  // A reduction can take on a full-size sibling, but not the other way round.
  const auto* found = std::get_if<std::vector<Nest>>(&nests);
  if (found == nullptr || found->size() < 2) return nests;
  const auto size_of = [&](NodeId node) {
    return context.setting.count(product(context.graph[written_value(context.graph, node)].type.shape));
  };
  const auto smallest = std::ranges::min_element(outputs, {}, size_of);
  if (smallest == outputs.begin()) return nests;
  std::rotate(outputs.begin(), smallest, smallest + 1);
  auto reordered = nester.nests_for(outputs);
  const auto* fewer = std::get_if<std::vector<Nest>>(&reordered);
  return fewer != nullptr && fewer->size() < found->size() ? reordered : nests;
}

std::variant<Group, Refusal> with_nests(const PlanningContext& context, Group group, bool is_fused, Asking asking) {
  const Target& target = context.setting.target;
  try {
    auto nests = best_nests(context, group, asking);
    if (const auto* refusal = std::get_if<Refusal>(&nests)) return *refusal;
    group.nests = std::get<std::vector<Nest>>(std::move(nests));
  } catch (const NestTooLarge& error) {
    if (!is_fused) fail("{}: {}", display_name(context.graph[group.nodes.front()]), error.what());
    return Refusal::TooLarge;
  }
  if (const auto hazard = hazard_among_accesses(context.graph, group)) return *hazard;
  const auto too_long = [&](const Nest& nest) { return is_too_long(nest, target); };
  if (is_fused && std::ranges::any_of(group.nests, too_long)) return Refusal::TooLarge;
  const auto answer = context.scheduler.estimate(group.nests, context.tensors, context.setting);
  if (const auto* refusal = std::get_if<Refusal>(&answer)) {
    // It may yet take the outputs in separate nests.
    const bool may_part = asking == Asking::AtTheEnd && group.outputs.size() > 1;
    return may_part ? with_nests(context, std::move(group), is_fused, Asking::EachNest) : *refusal;
  }
  group.estimate = std::get<Estimate>(answer);
  return group;
}

}  // namespace

std::vector<TensorFacts> tensors_of(const Graph& graph, std::span<const Placement> placements) {
  std::vector<TensorFacts> tensors;
  tensors.reserve(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    tensors.push_back({graph[id].type.dtype, product(graph[id].type.shape), placements[id].constant});
  }
  return tensors;
}

std::variant<Group, Refusal> make_group(const PlanningContext& context, const std::vector<NodeId>& nodes,
                                        std::vector<NodeId> outputs) {
  Group group{.outputs = std::move(outputs)};
  collect_members(context, nodes, group);
  const Target& target = context.setting.target;
  const bool is_fused = nodes.size() > 1;
  if (!is_fused && is_part_of_fold(context.graph[nodes.front()])) return group;  // Its step has a plan of its own.
  if (const auto hazard = hazard_among_nodes(context, group)) return *hazard;
  if (is_fused && std::ssize(group.nodes) > target.max_operations) return Refusal::TooLarge;
  if (is_fused && std::ssize(group.inputs) + std::ssize(group.outputs) > target.max_buffers) {
    return Refusal::TooManyBuffers;
  }
  return with_nests(context, std::move(group), is_fused, Asking::AtTheEnd);
}

KernelKind kind_of(const Group& group) {
  KernelKind kind = KernelKind::Map;
  for (const Nest& nest : group.nests) {
    if (nest.count(TermKind::Reduce) > 0) kind = std::max(kind, KernelKind::Reduce);
    if (nest.scan) kind = std::max(kind, KernelKind::Scan);
    if (nest.sorts) kind = std::max(kind, KernelKind::Sort);
    if (nest.count(TermKind::Segment) > 0) kind = KernelKind::Segment;
    if (nest.count(TermKind::Transform) > 0) kind = std::max(kind, KernelKind::Fft);
    const auto product_stages = std::ranges::count(nest.stages, StageKind::Contract, &Stage::kind);
    if (product_stages > 0) kind = std::max(kind, product_stages > 1 ? KernelKind::Chain : KernelKind::Contract);
  }
  return kind;
}

std::string_view name_of(KernelKind kind) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"map", "reduce", "scan", "sort", "fft", "contract", "chain", "segment"});
  return kNames.at(static_cast<std::size_t>(kind));
}

}  // namespace fusile
