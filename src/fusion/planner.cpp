#include "fusion/planner.h"

#include <algorithm>
#include <map>
#include <queue>
#include <set>

#include "fusion/across_sizes.h"
#include "fusion/group_cache.h"
#include "fusion/group_graph.h"
#include "fusion/hazards.h"
#include "fusion/memory_order.h"
#include "fusion/objective.h"
#include "fusion/postponement.h"
#include "graph/backward_pass.h"
#include "graph/filling.h"
#include "nest/code_length.h"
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

// Of the scalars that an optimizer works out for each weight.
constexpr double kNegligibleBytes = 1024;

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
  /// The time that it would save, if no work were hidden behind other work.
  double priority = 0;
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
    const auto rank = [](const Merge& merge) { return static_cast<float>(merge.priority); };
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
        objective_(context, options.lean),
        cache_(context),
        groups_(context.graph.size()),
        // A graph that frees its inputs is all one backward pass.
        is_backward_(options.freed_inputs.empty() ? in_backward_pass(context.graph)
                                                  : std::vector(context.graph.size(), true)),
        turning_point_(options.freed_inputs.empty() ? turning_point(context.graph, is_backward_) : 0),
        is_compared_(compared_exactly(context.graph)),
        budget_(options.budget.value_or(kLeastBudget + (kBudgetPerNode * context.graph.size()))) {
    for (NodeId node = 0; node < context.graph.size(); ++node) {
      if (!needs_kernel(context.graph[node], context.placements[node])) continue;
      const Group& group = groups_[groups_.append(cache_.alone(node))];
      records_.push_back({.unfused_length = code_length(group)});
    }
  }

  void fuse() {
    join_recomputations();
    for (const Round round : {Round::IntoRowWork, Round::IntoProducts, Round::Siblings}) {
      if (round == Round::Siblings) reorder_for_memory();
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
    if (context_.setting.target.is_gpu) join_strangers();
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
  void reorder_for_memory() {
    if (turning_point_ < context_.graph.size()) groups_.reorder(order_for_memory(groups_, context_));
    if (options_.freed_inputs.empty()) return;
    Postponement postponement = postpone_large_outputs(groups_, context_, options_.freed_inputs);
    groups_.reorder(postponement.order);
    postponed_ = std::move(postponement.postponed);
  }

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

  [[nodiscard]] i64 unfused_length(const std::vector<GroupId>& parts) const {
    i64 length = 0;
    for (const GroupId part : parts) length += records_[part].unfused_length;
    return length;
  }

  /// Of the group that has just been made of `parts`.
  GroupId note(GroupId id, const std::vector<GroupId>& parts) {
    FUSILE_ASSERT(id == std::ssize(records_));
    records_.push_back({.unfused_length = unfused_length(parts)});
    return id;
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
    if (code_length(*group) > kNegligibleCode + (kMostCodeGrowth * unfused_length(parts))) {
      return Refusal::TooLarge;
    }
    return priced;
  }

  /// An optimizer's rate must not wait for one gradient, or all updates would. Nor may it gather the decays of all
  /// weights, in a graph so long that their own updates are proposed later.
  [[nodiscard]] bool holds_up_updates(const std::vector<GroupId>& parts, const Group& merged) const {
    std::size_t stored = 0;
    for (const GroupId part : parts) stored += groups_[part].outputs.size();
    if (!is_past_turn(parts.front()) || merged.outputs.size() < stored) return false;
    const bool follows = follows_gradients(parts.front());
    return follows != follows_gradients(parts.back()) || (!follows && round_ != Round::Siblings);
  }

  [[nodiscard]] bool are_independent(const std::vector<GroupId>& parts) const {
    return std::ranges::none_of(parts, [&](GroupId part) {
      const std::vector<GroupId> producers = groups_.producers(part);
      return std::ranges::find_first_of(producers, parts) != producers.end();
    });
  }

  /// Queues the merge if it lowers the objective.
  bool offer(Merge merge) {
    std::vector<const Group*> parts;
    double saved_us = 0;
    double saved_memory = 0;
    const auto count = [&](const Group& group, double sign) {
      saved_us += sign * group.estimate.us;
      saved_memory += sign * objective_.cost_of_storing(group);
      merge.priority += sign * group.estimate.serial_us;
    };
    for (const GroupId part : merge.parts) count(*parts.emplace_back(&groups_[part]), 1);
    for (const Group& result : merge.results) {
      count(result, -1);
      merge.nodes += result.nodes.size();
    }
    if (!merge.is_copy) saved_memory += objective_.cost_of_relays(parts, merge.results.front());
    if (round_ == Round::Siblings && are_independent(merge.parts)) {
      saved_memory -= objective_.cost_of_waiting(parts, merge.results.front(), is_past_turn(merge.parts.front()));
    }
    if (saved_us + saved_memory <= 0) return false;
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
      return !context_.placements[node].is_output && !is_being_filled(context_.graph, node) &&
             std::ranges::none_of(groups_.readers(node), is_outside);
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

  /// Maps with nothing in common still share a launch if none has to wait for another, as an optimizer's do. Neighbours
  /// pair up, and then the pairs.
  void join_strangers() {
    for (const bool at_start : {true, false}) {
      for (bool has_merged = true; has_merged && !is_out_of_budget();) {
        const std::size_t before = records_.size();
        std::optional<GroupId> single;
        for (const GroupId id : groups_.in_order()) {
          if (!is_loose_map(id, at_start)) continue;
          auto merged = single ? union_of({*single, id}) : Refusal::NoGain;
          auto* group = std::get_if<Group>(&merged);
          if (group != nullptr && group->estimate.us < groups_[*single].estimate.us + groups_[id].estimate.us) {
            const std::vector parts{*std::exchange(single, std::nullopt), id};
            note(groups_.merge(parts, std::move(*group)), parts);
          } else {
            single = id;
          }
        }
        has_merged = records_.size() > before;
      }
    }
  }

  /// Whether it can run first, or last, without holding on to memory.
  [[nodiscard]] bool is_loose_map(GroupId id, bool at_start) const {
    const Group& group = groups_[id];
    if (kind_of(group) != KernelKind::Map || group.nests.empty() || runs_at_load(id)) return false;
    double held = 0;
    for (const NodeId node : at_start ? group.outputs : group.inputs) {
      held += at_start ? context_.tensors[node].bytes(context_.setting) : temporary_bytes(context_, node);
    }
    return held <= kNegligibleBytes && (at_start ? groups_.producers(id).empty() : groups_.consumers(id, 1).empty());
  }

  std::optional<Refusal> propose_union(const std::vector<GroupId>& parts) {
    if (spans_turn(parts)) return Refusal::SavedForBackward;
    auto merged = union_of(parts);
    if (const auto* refusal = std::get_if<Refusal>(&merged)) return *refusal;
    if (holds_up_updates(parts, std::get<Group>(merged))) return Refusal::NoGain;
    Merge merge{.parts = parts};
    merge.results.push_back(std::get<Group>(std::move(merged)));
    return offer(std::move(merge)) ? std::nullopt : std::optional(Refusal::NoGain);
  }

  /// A group never changes, so neither does the answer.
  void propose_once(const std::vector<GroupId>& parts) {
    if (tried_unions_.insert(parts).second) propose_union(parts);
  }

  /// Whether `consumer` is a pass of a normalisation between `producer`'s product and another.
  /// On a GPU such passes join each other first, so that a product is priced with all of them and not one at a time.
  [[nodiscard]] bool starts_normalisation(GroupId producer, GroupId consumer) const {
    if (!context_.setting.target.is_gpu || !holds_product(producer)) return false;
    if (kind_of(groups_[consumer]) != KernelKind::Reduce) return false;
    constexpr std::size_t kMostSteps = 16;
    const auto& shape = context_.graph[groups_[producer].outputs.back()].type.shape;
    std::vector<GroupId> reached{consumer};
    for (std::size_t next = 0; next < std::min(reached.size(), kMostSteps); ++next) {
      const Group& group = groups_[reached[next]];
      const bool is_whole = context_.graph[group.outputs.back()].type.shape == shape;
      for (const GroupId reader : groups_.consumers(reached[next])) {
        if (holds_product(reader) && is_whole) return true;
        if (!holds_product(reader) && std::ranges::find(reached, reader) == reached.end()) reached.push_back(reader);
      }
    }
    return false;
  }

  void propose_pair(GroupId producer, GroupId consumer) {
    if (is_out_of_budget() || runs_at_load(producer) != runs_at_load(consumer)) return;
    if (round_ == Round::IntoRowWork && (holds_product(consumer) || starts_normalisation(producer, consumer))) return;
    if (refusals_.contains({producer, consumer}) || !tried_unions_.insert({producer, consumer}).second) return;
    const std::optional<Refusal> refusal = propose_union({producer, consumer});
    if (refusal) refusals_[{producer, consumer}] = *refusal;
    if (refusal == Refusal::Cycle) propose_with_detour(producer, consumer);
  }

  /// Arithmetic on a row's statistics may be all that must run between the two. On its own it saves so little that the
  /// consumer would first join its other neighbours, which may leave the producer's rows no place.
  void propose_with_detour(GroupId producer, GroupId consumer) {
    if (kind_of(groups_[producer]) != KernelKind::Reduce) return;
    std::vector<GroupId> between = groups_.consumers(producer, kMostNeighbours);
    const std::vector<GroupId> read = groups_.producers(consumer);
    std::erase_if(between, [&](GroupId id) { return std::ranges::count(read, id) == 0; });
    if (between.size() != 1 || kind_of(groups_[between.front()]) != KernelKind::Map) return;
    if (runs_at_load(between.front()) == runs_at_load(consumer)) propose_once({producer, between.front(), consumer});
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
    if (!is_out_of_budget() && !postponed_.contains(sibling) && !postponed_.contains(id)) propose_once({sibling, id});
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
  Objective objective_;
  GroupCache cache_;
  GroupGraph groups_;
  /// By group.
  std::vector<Record> records_;
  std::priority_queue<std::shared_ptr<Merge>, std::vector<std::shared_ptr<Merge>>, SavesLess> queue_;
  std::map<std::pair<GroupId, GroupId>, Refusal> refusals_;
  std::set<std::vector<GroupId>> tried_unions_;
  std::set<std::vector<GroupId>> tried_copies_;
  std::set<GroupId> postponed_;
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
  AcrossSizes across_sizes(scheduler, plan.typical_sizes);
  const PlanningContext context{graph, plan.placements, plan.tensors, {target, plan.typical_sizes}, across_sizes};
  Planner planner(context, options);
  if (options.fuse) planner.fuse();
  planner.finish(plan);
  return plan;
}

}  // namespace fusile
