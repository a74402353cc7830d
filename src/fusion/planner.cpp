#include "fusion/planner.h"

#include <algorithm>
#include <map>
#include <queue>
#include <set>

#include "fusion/group_cache.h"
#include "fusion/group_graph.h"
#include "fusion/hazards.h"
#include "fusion/memory_order.h"
#include "graph/backward_pass.h"
#include "nest/code_length.h"
#include "nest/segments.h"
#include "nest/stages.h"
#include "support/progress.h"

namespace fusile {
namespace {

// These keep the candidates of one group few, however many groups read the same tensor.
constexpr std::size_t kMostCopies = 4;
constexpr std::size_t kMostNeighbours = 16;
constexpr std::size_t kMostSiblings = 4;
constexpr std::size_t kMostInSpan = 5;

// Pricing takes as long as the kernel is large. A new group that has a merge queued tries no further neighbours once it
// has spent this much, or a kernel that takes in its n neighbours one by one would cost n³.
constexpr i64 kWorkOfChoosing = 512;

// Each roll, concatenation or stencil that is fused multiplies the code of all before it. A kernel may be this much
// longer than its nodes' own kernels together.
constexpr i64 kMostCodeGrowth = 2;
constexpr i64 kNegligibleCode = 128;

// As factors on an estimate.
constexpr double kDoubtInAnyEstimate = 1.01;
constexpr double kDoubtInIndexing = 2;
constexpr double kDoubtInShortRows = 2;
constexpr double kPriceOfMemory = 8;
// Siblings in a backward pass must gain a little, since the earlier one holds its inputs until the later one runs.
constexpr double kPriceOfWaiting = 0.98;

constexpr double kLaunchesInLongKernel = 10;

// As from doubling the sides of an image.
constexpr double kMostStreamedGrowth = 4;
// The reader of a concatenation computes every part for each element, and the price of that is not in doubt.
constexpr std::size_t kMostStreamedParts = 8;

// The groups whose merges compete in one queue. Each entry holds its nests, so a larger graph is planned in stretches.
constexpr std::size_t kWindow = 2048;

// In nodes priced. Real models use about a tenth of it.
constexpr i64 kBudgetPerNode = 1500;
constexpr i64 kLeastBudget = 200'000;
constexpr i64 kSearchStepsPerNode = 64;

/// Each round allows the merges of the earlier ones too. Greed alone would start with the largest tensors: it would
/// copy half of a layer norm into the next product, and strand the arithmetic on the means between two reductions.
enum class Round : std::uint8_t {
  IntoRowWork,   ///< A producer joins a consumer that holds no product.
  IntoProducts,  ///< Prologues, chains and copies.
  Siblings,      ///< Merged earlier, they could tie together kernels that each had a better partner.
};

enum class Relation : std::uint8_t { Consumer, Producer, Sibling };

struct Neighbour {
  GroupId id;
  Relation relation;
};

struct Merge {
  double saved_us = 0;
  /// Of equal gains, the smaller merge goes first: a long chain then merges as a balanced tree, in n log n work.
  std::size_t nodes = 0;
  /// For a copy: the producer, then its consumers.
  std::vector<GroupId> parts;
  /// One merged group or, for a copy, a new group for each consumer.
  std::vector<Group> results;
  bool is_copy = false;
};

/// What the planner remembers of a group.
struct Record {
  /// The estimate for its nodes in the quickest kernels that they have been in.
  double least_us = 0;
  /// The code of its nodes' own kernels.
  i64 unfused_length = 0;
  int refusals = 0;
  bool has_untried_neighbours = false;
};

i64 code_length(const Group& group) {
  i64 length = 0;
  for (const Nest& nest : group.nests) length += length_of_terms(nest) + length_of_indices(nest);
  return length;
}

struct SavesLess {
  bool operator()(const std::shared_ptr<Merge>& a, const std::shared_ptr<Merge>& b) const {
    // Rounding must not decide between merges that save the same.
    const auto rank = [](const Merge& merge) { return static_cast<float>(merge.saved_us); };
    if (rank(*a) != rank(*b)) return rank(*a) < rank(*b);
    return a->nodes != b->nodes ? a->nodes > b->nodes : a->parts > b->parts;
  }
};

std::vector<NodeId> sorted_union(const std::vector<NodeId>& a, const std::vector<NodeId>& b) {
  std::vector<NodeId> both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

class Planner {
 public:
  Planner(const PlanningContext& context, const PlanOptions& options)
      : context_(context),
        options_(options),
        cache_(context),
        groups_(context.graph.size()),
        is_backward_(in_backward_pass(context.graph)),
        turning_point_(turning_point(context.graph, is_backward_)),
        is_compared_(compared_exactly(context.graph)),
        budget_(options.budget.value_or(kLeastBudget + (kBudgetPerNode * context.graph.size()))) {
    for (NodeId node = 0; node < context.graph.size(); ++node) {
      if (!needs_kernel(context.graph[node], context.placements[node])) continue;
      const Group& group = groups_[groups_.append(cache_.alone(node))];
      records_.push_back({.least_us = group.estimate.us, .unfused_length = code_length(group)});
    }
  }

  void fuse() {
    join_recomputations();
    for (const Round round : {Round::IntoRowWork, Round::IntoProducts, Round::Siblings}) {
      if (round == Round::Siblings && turning_point_ < context_.graph.size()) {
        groups_.reorder(order_for_memory(groups_, context_));
      }
      // Siblings that share a launch need their outputs at the same time.
      if (round == Round::Siblings && options_.lean) break;
      round_ = round;
      std::size_t seen = 0;
      const std::vector<GroupId> order = groups_.in_order();
      Progress progress(fmt::format("planning, round {} of 3", static_cast<int>(round) + 1), std::ssize(order));
      for (const GroupId id : order) {
        progress.advance();
        if (++seen % kWindow == 0) drain_queue();
        if (!groups_.is_alive(id)) continue;
        if (round == Round::Siblings) {
          for (const GroupId sibling : siblings_of(id)) propose_siblings(sibling, id);
        } else {
          propose_with_consumers(id);
          propose_bridge(id);
        }
      }
      drain_queue();
    }
  }

  void finish(Plan& plan) const {
    plan.ran_out_of_budget = is_out_of_budget();
    for (const GroupId id : groups_.in_order()) {
      (runs_at_load(id) ? plan.at_load : plan.at_run).push_back(groups_[id]);
      for (const GroupId producer : groups_.producers(id)) {
        const auto refusal = refusals_.find({producer, id});
        if (refusal == refusals_.end() || runs_at_load(id)) continue;
        plan.misses.emplace_back(miss(producer, id, refusal->second)).group = plan.at_run.size() - 1;
      }
    }
  }

 private:
  [[nodiscard]] bool is_out_of_budget() const { return work_ + (groups_.steps() / kSearchStepsPerNode) > budget_; }
  [[nodiscard]] bool runs_at_load(GroupId id) const {
    return context_.placements[groups_[id].outputs.front()].constant;
  }

  [[nodiscard]] bool is_past_turn(GroupId id) const { return groups_[id].nodes.back() >= turning_point_; }

  [[nodiscard]] bool follows_gradients(GroupId id) const {
    return std::ranges::any_of(groups_[id].nodes, [&](NodeId node) { return is_backward_[node]; });
  }

  /// `passes::rematerialize` has chosen what is held across the turn.
  [[nodiscard]] bool spans_turn(const std::vector<GroupId>& parts) const {
    return std::ranges::any_of(parts, [&](GroupId part) { return is_past_turn(part) != is_past_turn(parts.front()); });
  }

  [[nodiscard]] bool holds_product(GroupId id) const {
    return std::ranges::any_of(groups_[id].nests, [](const Nest& nest) { return nest.count(TermKind::Contract) > 0; });
  }

  [[nodiscard]] Record record_of(const std::vector<GroupId>& parts) const {
    Record sum;
    for (const GroupId part : parts) {
      sum.least_us += records_[part].least_us;
      sum.unfused_length += records_[part].unfused_length;
    }
    return sum;
  }

  /// Of the group that has just been made of `parts`.
  GroupId note(GroupId id, const std::vector<GroupId>& parts) {
    FUSILE_ASSERT(id == std::ssize(records_));
    Record& record = records_.emplace_back(record_of(parts));
    record.least_us = std::min(record.least_us, groups_[id].estimate.us);
    return id;
  }

  [[nodiscard]] double apart_us(const Merge& merge) const {
    double us = 0;
    for (const GroupId part : merge.parts) us += groups_[part].estimate.us;
    return us;
  }

  [[nodiscard]] Miss miss(GroupId producer, GroupId consumer, Refusal refusal) const {
    for (const NodeId node : groups_[consumer].nodes) {
      for (const NodeId source : context_.placements[node].sources) {
        if (std::ranges::binary_search(groups_[producer].outputs, source)) return {source, node, refusal};
      }
    }
    FUSILE_UNREACHABLE();
  }

  /// One kernel for the nodes of `parts`.
  std::variant<Group, Refusal> price(const std::vector<GroupId>& parts, std::vector<NodeId> outputs) {
    std::vector<NodeId> nodes;
    std::size_t most_inputs = 0;
    for (const GroupId part : parts) {
      nodes = sorted_union(nodes, groups_[part].nodes);
      most_inputs = std::max(most_inputs, groups_[part].inputs.size());
    }
    // A wide concatenation is not written out again for each of its producers.
    if (most_inputs > nodes.size() + context_.setting.target.max_buffers) return Refusal::TooManyBuffers;
    if (recomputes_pooled(context_, nodes, is_compared_)) return Refusal::SavedForBackward;
    work_ += std::ssize(nodes);
    for (const GroupId part : parts) work_ += std::max<i64>(std::ssize(groups_[part].nests) - 1, 0);

    auto priced = cache_.group(nodes, std::move(outputs));
    const auto* group = std::get_if<Group>(&priced);
    if (group == nullptr) return priced;
    if (std::ssize(group->inputs) > options_.max_inputs) return Refusal::TooManyBuffers;
    if (code_length(*group) > kNegligibleCode + (kMostCodeGrowth * record_of(parts).unfused_length)) {
      return Refusal::TooLarge;
    }
    return priced;
  }

  [[nodiscard]] bool holds_attention(const Group& group) const {
    return std::ranges::any_of(group.nests,
                               [&](const Nest& nest) { return is_attention_shaped(nest, context_.setting); });
  }

  [[nodiscard]] bool stores_less(const Merge& merge) const {
    std::size_t before = 0;
    for (const GroupId part : merge.parts) before += groups_[part].outputs.size();
    return merge.is_copy || merge.results.front().outputs.size() < before;
  }

  /// On a GPU each nest has blocks of its own, and all get the shared memory and the registers of the largest.
  [[nodiscard]] bool crowds_blocks(const Group& group) const {
    const Target& target = context_.setting.target;
    return target.streams_chains && group.nests.size() > 1 &&
           group.estimate.us > kLaunchesInLongKernel * target.launch_us;
  }

  /// By what factor a merge may be estimated slower and still be made.
  [[nodiscard]] double tolerance_for(const Merge& merge) const {
    if (options_.lean && stores_less(merge)) return kPriceOfMemory;
    if (merge.is_copy) return 1;
    const auto multiplies = [&](GroupId part) { return holds_product(part); };
    const bool trains = turning_point_ < context_.graph.size();
    if (trains && !stores_less(merge) && std::ranges::any_of(merge.parts, multiplies) &&
        crowds_blocks(merge.results.front()))
      return 0;
    if (is_past_turn(merge.parts.front()) && !stores_less(merge)) {
      // An optimizer's rate must not wait for one gradient, or all updates would.
      const bool follows = follows_gradients(merge.parts.front());
      if (follows != follows_gradients(merge.parts.back())) return 0;
      // Nor may it gather the decays of all weights, in a graph so long that their own updates are proposed later.
      if (!follows && round_ != Round::Siblings) return 0;
      if (round_ == Round::Siblings || std::ranges::count_if(merge.parts, multiplies) > 1) return kPriceOfWaiting;
    }
    const Group& merged = merge.results.front();
    // Attention only seems to lose on rows of a few keys, where it takes next to no time either way.
    const auto had_attention = [&](GroupId part) { return holds_attention(groups_[part]); };
    if (holds_attention(merged) && std::ranges::none_of(merge.parts, had_attention)) return kDoubtInShortRows;

    const Group& producer = groups_[merge.parts.front()];
    // The passes over a few rows take hardly longer than their launches, which are all that is certain.
    if (kind_of(producer) == KernelKind::Reduce && kind_of(merged) == KernelKind::Reduce) {
      return 1 + (context_.setting.target.launch_us / merged.estimate.us);
    }

    // A map with one consumer gets the benefit of the doubt, since the arena shrinks. That is large if it streams into
    // another map, each element at most a few times: then only the price of its indexing speaks against it, which is
    // the roughest part of the estimate.
    if (kind_of(producer) != KernelKind::Map || merged.outputs != groups_[merge.parts.back()].outputs) return 1;
    // So it is for the entries of sparse rows, whose arithmetic hides behind their gathers.
    const auto takes_entries = [&](const Nest& nest) { return streams_entries(nest, producer.outputs.back()); };
    if (std::ranges::any_of(groups_[merge.parts.back()].nests, takes_entries)) return kDoubtInIndexing;
    const auto elements = [&](NodeId node) { return context_.setting.count(product(context_.graph[node].type.shape)); };
    const double growth = elements(merged.outputs.back()) / elements(producer.outputs.back());
    const bool streams = kind_of(merged) == KernelKind::Map && growth <= kMostStreamedGrowth &&
                         producer.nests.size() <= kMostStreamedParts;
    // Along a chain the doubt is given once, and not again for each link.
    const double unspent = record_of(merge.parts).least_us / apart_us(merge);
    return std::max(streams ? std::max(kDoubtInIndexing, growth) * unspent : 1, kDoubtInAnyEstimate);
  }

  /// Queues the merge if it saves time.
  bool offer(Merge merge) {
    double merged_us = 0;
    for (const Group& result : merge.results) {
      merged_us += result.estimate.us;
      merge.nodes += result.nodes.size();
    }
    merge.saved_us = apart_us(merge) - merged_us;
    if (merged_us >= apart_us(merge) * tolerance_for(merge)) return false;
    queue_.push(std::make_shared<Merge>(std::move(merge)));
    return true;
  }

  /// One kernel for all of `parts`, which still stores whatever other groups read.
  std::variant<Group, Refusal> union_of(const std::vector<GroupId>& parts) {
    if (!groups_.can_merge(parts)) return Refusal::Cycle;
    const auto is_outside = [&](GroupId reader) { return std::ranges::find(parts, reader) == parts.end(); };
    std::vector<NodeId> outputs;
    for (const GroupId part : parts) outputs = sorted_union(outputs, groups_[part].outputs);
    std::erase_if(outputs, [&](NodeId node) {
      return !context_.placements[node].is_output && std::ranges::none_of(groups_.readers(node), is_outside);
    });
    return price(parts, std::move(outputs));
  }

  /// These save memory and not time, so no estimate is asked.
  void join_recomputations() {
    std::map<const Origin*, std::size_t> numbers;
    std::vector<std::vector<GroupId>> sets;
    for (const GroupId id : groups_.in_order()) {
      const Origin* origin = on_chip_origin(context_.graph[groups_[id].nodes.front()]);
      if (origin == nullptr || runs_at_load(id)) continue;
      const auto [entry, is_new] = numbers.try_emplace(origin, sets.size());
      (is_new ? sets.emplace_back() : sets[entry->second]).push_back(id);
    }
    for (const std::vector<GroupId>& parts : sets) {
      auto merged = union_of(parts);
      if (auto* group = std::get_if<Group>(&merged)) note(groups_.merge(parts, std::move(*group)), parts);
    }
  }

  std::optional<Refusal> propose_union(const std::vector<GroupId>& parts) {
    if (spans_turn(parts)) return Refusal::SavedForBackward;
    auto merged = union_of(parts);
    if (const auto* refusal = std::get_if<Refusal>(&merged)) return *refusal;
    Merge merge{.parts = parts};
    merge.results.push_back(std::get<Group>(std::move(merged)));
    return offer(std::move(merge)) ? std::nullopt : std::optional(Refusal::NoGain);
  }

  /// A group never changes, so neither does the answer.
  void propose_once(const std::vector<GroupId>& parts) {
    if (tried_unions_.insert(parts).second) propose_union(parts);
  }

  void propose_pair(GroupId producer, GroupId consumer) {
    if (is_out_of_budget() || runs_at_load(producer) != runs_at_load(consumer)) return;
    if (round_ == Round::IntoRowWork && holds_product(consumer)) return;
    if (refusals_.contains({producer, consumer}) || !tried_unions_.insert({producer, consumer}).second) return;
    if (const auto refusal = propose_union({producer, consumer})) refusals_[{producer, consumer}] = *refusal;
  }

  /// Proposes that every consumer recompute `producer`, which then stores nothing.
  void propose_copies(GroupId producer) {
    if (round_ == Round::IntoRowWork) return;
    const Group& group = groups_[producer];
    const std::vector<GroupId> consumers = groups_.consumers(producer, kMostCopies + 1);
    const auto is_unique = [&](NodeId node) {
      const Placement& placement = context_.placements[node];
      return placement.is_output || placement.rounds == Rounds::IfCopyIsStored || is_compared_[node];
    };
    const auto runs_apart = [&](GroupId consumer) { return runs_at_load(consumer) != runs_at_load(producer); };
    if (is_out_of_budget() || consumers.size() < 2 || consumers.size() > kMostCopies) return;
    if (std::ranges::any_of(group.outputs, is_unique) || std::ranges::any_of(consumers, runs_apart)) return;

    std::vector<GroupId> parts = consumers;
    parts.push_back(producer);
    if (spans_turn(parts) || !tried_copies_.insert(std::move(parts)).second) return;

    Merge merge{.parts = {producer}, .is_copy = true};
    for (const GroupId consumer : consumers) {
      auto merged = price({producer, consumer}, groups_[consumer].outputs);
      if (std::holds_alternative<Refusal>(merged)) return;
      merge.parts.push_back(consumer);
      merge.results.push_back(std::get<Group>(std::move(merged)));
    }
    offer(std::move(merge));
  }

  [[nodiscard]] bool may_be_bridged(GroupId producer, GroupId consumer) const {
    const auto refusal = refusals_.find({producer, consumer});
    return refusal != refusals_.end() && refusal->second != Refusal::TooLarge;
  }

  /// Three kernels can pay as one where neither pair does: a softmax between two products, or the arithmetic on a mean
  /// between two passes over the row.
  void propose_bridge(GroupId middle) {
    std::vector<GroupId> consumers = groups_.consumers(middle, kMostNeighbours);
    if (consumers.size() == kMostNeighbours || groups_[middle].inputs.size() > 2 * kMostNeighbours) return;
    // A backward pass reads the statistics of a softmax.
    if (!follows_gradients(middle)) std::erase_if(consumers, [&](GroupId id) { return follows_gradients(id); });
    if (consumers.size() != 1 || holds_product(middle)) return;
    const GroupId consumer = consumers.front();
    if (!may_be_bridged(middle, consumer)) return;
    for (const GroupId producer : groups_.producers(middle)) {
      if (is_out_of_budget() || !may_be_bridged(producer, middle)) continue;
      propose_once({producer, middle, consumer});
      if (holds_product(producer) && holds_product(consumer)) propose_span(producer, consumer);
    }
  }

  /// A bridge between two products, together with the other readers of the first, such as a softmax's guard.
  void propose_span(GroupId first, GroupId last) {
    std::vector<GroupId> parts{first};
    for (std::size_t next = 0; next < parts.size(); ++next) {
      if (std::ranges::count(groups_.producers(parts[next]), last) > 0) continue;
      for (const GroupId reader : groups_.consumers(parts[next], kMostNeighbours)) {
        if (reader == last || std::ranges::count(parts, reader) > 0) continue;
        if (follows_gradients(reader) && !follows_gradients(last)) continue;
        if (runs_at_load(reader) != runs_at_load(first)) continue;
        if (holds_product(reader) || parts.size() == kMostInSpan) return;
        parts.push_back(reader);
      }
    }
    parts.push_back(last);
    if (parts.size() > 3) propose_once(parts);
  }

  void propose_with_consumers(GroupId id) {
    for (const GroupId consumer : groups_.consumers(id, kMostNeighbours)) propose_pair(id, consumer);
    propose_copies(id);
  }

  [[nodiscard]] std::set<GroupId> siblings_of(GroupId id) const {
    std::set<GroupId> siblings;
    for (const NodeId input : groups_[id].inputs) {
      if (context_.placements[input].constant) continue;
      const std::set<GroupId>& readers = groups_.readers(input);
      auto reader = readers.find(id);
      for (std::size_t taken = 0; taken < kMostSiblings && reader != readers.begin(); ++taken)
        siblings.insert(*--reader);
    }
    return siblings;
  }

  void propose_siblings(GroupId sibling, GroupId id) {
    if (!is_out_of_budget()) propose_once({sibling, id});
  }

  void propose_with(GroupId id, const Neighbour& neighbour) {
    switch (neighbour.relation) {
      case Relation::Consumer: propose_pair(id, neighbour.id); break;
      case Relation::Sibling: propose_siblings(neighbour.id, id); break;
      case Relation::Producer:
        propose_pair(neighbour.id, id);
        propose_copies(neighbour.id);
        propose_bridge(neighbour.id);
    }
  }

  /// Those that have been refused most come last.
  [[nodiscard]] std::vector<Neighbour> neighbours_of(GroupId id) const {
    std::vector<Neighbour> neighbours;
    const auto add = [&](const auto& ids, Relation relation) {
      for (const GroupId other : ids) neighbours.push_back({other, relation});
    };
    add(groups_.consumers(id, kMostNeighbours), Relation::Consumer);
    add(groups_.producers(id), Relation::Producer);
    if (round_ == Round::Siblings) add(siblings_of(id), Relation::Sibling);
    std::ranges::stable_sort(neighbours, {}, [&](const Neighbour& other) { return records_[other.id].refusals; });
    return neighbours;
  }

  void propose_around(GroupId id) {
    const std::size_t queued = queue_.size();
    const i64 enough = work_ + kWorkOfChoosing;
    for (const Neighbour& neighbour : neighbours_of(id)) {
      records_[id].has_untried_neighbours = work_ > enough && queue_.size() > queued;
      if (records_[id].has_untried_neighbours) return;
      const std::size_t before = queue_.size();
      propose_with(id, neighbour);
      if (queue_.size() == before) ++records_[neighbour.id].refusals;
    }
    propose_copies(id);
    propose_bridge(id);
    for (const GroupId consumer : groups_.consumers(id, kMostNeighbours)) propose_bridge(consumer);
  }

  /// Returns the new groups: none, if other merges have come between.
  std::vector<GroupId> carry_out(Merge& merge) {
    const std::vector<GroupId>& parts = merge.parts;
    if (!std::ranges::all_of(parts, [&](GroupId part) { return groups_.is_alive(part); })) return {};
    if (!merge.is_copy) {
      if (groups_.can_merge(parts)) return {note(groups_.merge(parts, std::move(merge.results.front())), parts)};
      refusals_[{parts.front(), parts.back()}] = Refusal::Cycle;
      return {};
    }
    if (!groups_.can_copy(parts.front())) return {};
    groups_.remove(parts.front());
    std::vector<GroupId> made;
    made.reserve(merge.results.size());
    for (std::size_t i = 0; i < merge.results.size(); ++i) {
      made.push_back(note(groups_.replace(parts[i + 1], std::move(merge.results[i])), {parts.front(), parts[i + 1]}));
    }
    return made;
  }

  void drain_queue() {
    while (!queue_.empty()) {
      allow_interrupt();
      const std::shared_ptr<Merge> merge = queue_.top();
      queue_.pop();
      for (const GroupId id : carry_out(*merge)) propose_around(id);
      for (const GroupId part : merge->parts) {
        if (groups_.is_alive(part) && records_[part].has_untried_neighbours) propose_around(part);
      }
    }
  }

  const PlanningContext& context_;
  const PlanOptions& options_;
  GroupCache cache_;
  GroupGraph groups_;
  /// By group.
  std::vector<Record> records_;
  std::priority_queue<std::shared_ptr<Merge>, std::vector<std::shared_ptr<Merge>>, SavesLess> queue_;
  std::map<std::pair<GroupId, GroupId>, Refusal> refusals_;
  std::set<std::vector<GroupId>> tried_unions_;
  std::set<std::vector<GroupId>> tried_copies_;
  Round round_ = Round::IntoRowWork;
  std::vector<bool> is_backward_;
  NodeId turning_point_;
  std::vector<bool> is_compared_;
  i64 budget_;
  i64 work_ = 0;
};

}  // namespace

bool needs_kernel(const Node& node, const Placement& placement) {
  return placement.is_output || (!placement.inlined && class_of(node.op) != OpClass::Leaf);
}

Plan plan_fusion(const Graph& graph, const Target& target, Scheduler& scheduler, const PlanOptions& options) {
  Plan plan{.placements = place_nodes(graph), .typical_sizes = graph.sizes().typical_values()};
  plan.tensors = tensors_of(graph, plan.placements);
  const PlanningContext context{graph, plan.placements, plan.tensors, {target, plan.typical_sizes}, scheduler};
  Planner planner(context, options);
  if (options.fuse) planner.fuse();
  planner.finish(plan);
  return plan;
}

}  // namespace fusile
