#include "fusion/group_cache.h"

#include <algorithm>
#include <queue>
#include <span>

#include "graph/operation_hash.h"
#include "support/hash.h"

namespace fusile {
namespace {

// Many times what the candidates of a transformer's layer take. A graph that never repeats must not keep all of its
// own.
constexpr std::size_t kMostBytes = std::size_t{32} << 20U;

/// All that `make_group` may ask about one node, but for its operands.
struct Traits {
  Node node;
  bool inlined = false;
  bool constant = false;
  bool is_empty = false;
  Rounds rounds = Rounds::IfStored;
  bool stays_on_chip = false;

  bool operator==(const Traits& other) const {
    return node.op == other.node.op && node.type == other.node.type && node.layout == other.node.layout &&
           node.attributes == other.node.attributes && inlined == other.inlined && constant == other.constant &&
           is_empty == other.is_empty && rounds == other.rounds && stays_on_chip == other.stays_on_chip;
  }
};

Traits traits_of(const Node& node, const Placement& placement) {
  // A kernel only loads an input or a weight, whichever that is.
  const bool is_only_loaded = class_of(node.op) == OpClass::Leaf && !placement.inlined && !placement.is_output;
  return {.node = {.op = node.op,
                   .attributes = is_only_loaded ? Attributes() : node.attributes,
                   .type = node.type,
                   .layout = node.layout},
          .inlined = placement.inlined,
          .constant = placement.constant,
          .is_empty = placement.is_empty,
          .rounds = placement.rounds,
          .stays_on_chip = on_chip_origin(node) != nullptr};
}

std::vector<NodeId> first_alike(const PlanningContext& context) {
  const auto hash = [](const Traits& traits) { return hash_of_operation(traits.node); };
  std::unordered_map<Traits, NodeId, decltype(hash)> firsts;
  std::vector<NodeId> models(context.graph.size());
  for (NodeId id = 0; id < context.graph.size(); ++id) {
    models[id] = firsts.try_emplace(traits_of(context.graph[id], context.placements[id]), id).first->second;
  }
  return models;
}

void renumber(std::variant<Group, Refusal>& answer, std::span<const int> new_ids) {
  auto* group = std::get_if<Group>(&answer);
  if (group == nullptr) return;
  for (std::vector<NodeId>* list : {&group->nodes, &group->inputs, &group->outputs, &group->overwritten}) {
    for (NodeId& node : *list) node = new_ids[node];
  }
  for (Nest& nest : group->nests) {
    for (Term& term : nest.terms) {
      if (term.tensor >= 0) term.tensor = new_ids[term.tensor];
    }
    for (Store& store : nest.stores) store.tensor = new_ids[store.tensor];
  }
}

}  // namespace

GroupCache::GroupCache(const PlanningContext& context)
    : context_(context), models_(first_alike(context)), positions_(context.graph.size()) {}

std::size_t GroupCache::HashOfPattern::operator()(const Pattern& pattern) const {
  return digest_of(pattern.data(), pattern.size() * sizeof(int)).low;
}

std::vector<NodeId> GroupCache::region_of(const std::vector<NodeId>& nodes, const std::vector<NodeId>& outputs) {
  std::vector<NodeId> region;
  std::priority_queue<NodeId> pending(outputs.begin(), outputs.end());
  while (!pending.empty()) {
    const NodeId id = pending.top();
    pending.pop();
    if (!region.empty() && region.back() == id) continue;
    positions_[id] = static_cast<int>(region.size());
    region.push_back(id);
    if (!context_.placements[id].inlined && !std::ranges::binary_search(nodes, id)) continue;
    for (const NodeId operand : context_.graph[id].operands) pending.push(operand);
  }
  return region;
}

GroupCache::Pattern GroupCache::pattern_of(const std::vector<NodeId>& region, const std::vector<NodeId>& nodes,
                                           const std::vector<NodeId>& outputs) const {
  Pattern pattern{static_cast<int>(nodes.size() > 1), static_cast<int>(outputs.size())};
  for (const NodeId output : outputs) pattern.push_back(positions_[output]);
  for (const NodeId id : region) {
    const bool is_member = std::ranges::binary_search(nodes, id);
    pattern.push_back((2 * models_[id]) + static_cast<int>(is_member));
    if (!is_member && !context_.placements[id].inlined) continue;
    const std::vector<NodeId>& operands = context_.graph[id].operands;
    pattern.push_back(static_cast<int>(operands.size()));
    for (const NodeId operand : operands) pattern.push_back(positions_[operand]);
  }
  return pattern;
}

void GroupCache::remember(Pattern pattern, std::variant<Group, Refusal> answer) {
  if (bytes_ > kMostBytes) {
    answers_.clear();
    bytes_ = 0;
  }
  bytes_ += sizeof(answer) + (pattern.capacity() * sizeof(int));
  if (const auto* group = std::get_if<Group>(&answer)) {
    for (const Nest& nest : group->nests) bytes_ += nest.terms.size() * sizeof(Term);
  }
  renumber(answer, positions_);
  answers_.emplace(std::move(pattern), std::move(answer));
}

std::variant<Group, Refusal> GroupCache::group(const std::vector<NodeId>& nodes, std::vector<NodeId> outputs) {
  const std::vector<NodeId> region = region_of(nodes, outputs);
  Pattern pattern = pattern_of(region, nodes, outputs);
  if (const auto known = answers_.find(pattern); known != answers_.end()) {
    ++hits_;
    std::variant<Group, Refusal> answer = known->second;
    renumber(answer, region);
    return answer;
  }
  std::variant<Group, Refusal> answer = make_group(context_, nodes, std::move(outputs));
  remember(std::move(pattern), answer);
  return answer;
}

Group GroupCache::alone(NodeId node) {
  auto answer = group({node}, {node});
  FUSILE_ASSERT(std::holds_alternative<Group>(answer));
  return std::get<Group>(std::move(answer));
}

}  // namespace fusile
