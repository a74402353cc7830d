#include "compile/lowering.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "fusion/hazards.h"
#include "fusion/node_names.h"
#include "graph/checks.h"
#include "nest/rewrites/axis_order.h"
#include "nest/rewrites/layout.h"
#include "nest/stages.h"
#include "support/memory.h"

namespace fusile {
namespace {

constexpr i64 kCachesOfLargeTensor = 4;
constexpr std::string_view kBadOffsets = "the offsets of the rows must ascend, from 0 to at most the number of entries";

/// Starts each buffer near the first element that is read of it, so that kernels which differ only in the slice that
/// they read, such as each layer's part of one cache, become equal. Returns the starts in bytes.
std::vector<std::size_t> rebase_loads(std::vector<Nest>& nests, std::span<const Buffer> buffers) {
  std::vector<std::optional<i64>> starts(buffers.size());
  const auto for_each_load = [&](const auto& visit) {
    for (Nest& nest : nests) {
      for (Term& term : nest.terms) {
        if (term.kind == TermKind::Load && !buffers[term.tensor].written) visit(term, starts[term.tensor]);
      }
    }
  };
  for_each_load([](const Term& load, std::optional<i64>& start) {
    // Whole multiples keep the buffer as aligned as its tensor.
    const i64 own = std::max<i64>(load.index.bounds().min, 0) / kAlignment * kAlignment;
    start = std::min(start.value_or(own), own);
  });
  for_each_load([](Term& load, const std::optional<i64>& start) { load.index = load.index - *start; });
  std::vector<std::size_t> bytes(buffers.size());
  for (std::size_t slot = 0; slot < buffers.size(); ++slot)
    bytes[slot] = bytes_of(buffers[slot].dtype, starts[slot].value_or(0));
  return bytes;
}

class Lowering {
 public:
  Lowering(const Plan& plan, const Graph& graph, const Target& target)
      : plan_(plan), graph_(graph), setting_{target, plan.typical_sizes} {
    // A tensor's id is its node's, and further tensors follow.
    list_.typical_sizes = plan.typical_sizes;
    for (NodeId id = 0; id < graph.size(); ++id) list_.tensors.push_back(tensor_of(id));
    for (int position = 0; position < std::ssize(graph.outputs()); ++position) {
      StoredTensor& output = list_.tensors[graph.outputs()[position].node];
      output.position = position;
      output.donor = graph.donor(position);
    }
    for (NodeId id = graph.size(); id-- > 0;) {
      if (class_of(graph[id].op) != OpClass::Update) continue;
      homes_[graph[id].operands.front()] = home_of(id);
      overwritten_.insert(graph[id].operands.front());
    }
    reuse_large_inputs();
  }

  LaunchList run() && {
    for (const Group& group : plan_.at_load) add(group, list_.at_load);
    for (const Group& group : plan_.at_run) add(group, list_.at_run);
    for (Launch& launch : list_.at_run) {
      if (setting_.target.has_dependent_launch && launch.fold < 0) launch.note_read_only_buffers(list_.tensors);
    }
    return std::move(list_);
  }

 private:
  [[nodiscard]] StoredTensor tensor_of(NodeId id) const {
    const Node& node = graph_[id];
    StoredTensor tensor{.dtype = node.type.dtype, .elements = product(node.type.shape), .node = id};
    if (node.op == Op::Input) {
      tensor.role = TensorRole::Input;
      tensor.position = node.get<InputPosition>().position;
    } else if (node.op == Op::Constant) {
      tensor.role = TensorRole::Literal;
      tensor.literal = node.get<Literal>().array;
    } else if (plan_.placements[id].is_output) {
      tensor.role = TensorRole::Output;
    } else if (plan_.placements[id].constant) {
      tensor.role = TensorRole::Folded;
    }
    return tensor;
  }

  [[nodiscard]] int home_of(int tensor) const {
    const auto home = homes_.find(tensor);
    return home != homes_.end() ? home->second : tensor;
  }

  /// A tensor that no cache holds is better written over its dead input: that halves the memory, and on a CPU spares
  /// the read that comes before a write.
  void reuse_large_inputs() {
    std::set<NodeId> is_read_later;
    for (const Group& group : plan_.at_run | std::views::reverse) {
      std::vector<NodeId> results = group.outputs;
      std::erase_if(results, [&](NodeId id) { return graph_[id].op == Op::Concat || !is_plain(id); });
      for (const NodeId old : group.inputs) {
        const StoredTensor& tensor = list_.tensors[old];
        if (!is_read_later.insert(old).second || tensor.role != TensorRole::Temporary || !is_plain(old)) continue;
        const double bytes = setting_.count(tensor.elements) * static_cast<double>(bytes_of(tensor.dtype));
        if (bytes <= static_cast<double>(kCachesOfLargeTensor * setting_.target.cached_tensor_bytes)) continue;
        const auto heir = std::ranges::find_if(results, [&](NodeId id) {
          return list_.tensors[id].dtype == tensor.dtype && list_.tensors[id].elements == tensor.elements &&
                 can_write_over(group, old, id);
        });
        if (heir == results.end()) continue;
        homes_[old] = home_of(*heir);
        results.erase(heir);
      }
    }
  }

  /// Whether the node has no part in a chain of updates.
  [[nodiscard]] bool is_plain(NodeId id) const {
    return class_of(graph_[id].op) != OpClass::Update && !overwritten_.contains(id);
  }

  int add_tensor(StoredTensor tensor) {
    list_.tensors.push_back(std::move(tensor));
    return static_cast<int>(list_.tensors.size()) - 1;
  }

  [[nodiscard]] Launch placeholder_for(NodeId fold) const {
    Launch launch{.fold = fold};
    for (const NodeId operand : graph_[fold].operands) launch.tensors.push_back(home_of(operand));
    for (NodeId id = fold; id < graph_.size(); ++id) {
      if (graph_[id].op != Op::FoldResult || graph_[id].operands.front() != fold) continue;
      launch.results[launch.tensors.size()] = id;
      launch.tensors.push_back(home_of(id));
    }
    return launch;
  }

  void add(const Group& group, std::vector<Launch>& launches) {
    if (graph_[group.outputs.front()].op == Op::Fold) launches.push_back(placeholder_for(group.outputs.front()));
    if (group.nests.empty()) return;
    std::vector<std::string> names = node_names(group, graph_, plan_.placements);
    const AddPacker add_packer = [&](Nest packer, const Expr& elements) {
      const DType dtype = packer.terms[packer.stores.front().value].dtype;
      const int tensor = add_tensor({.role = TensorRole::Folded, .dtype = dtype, .elements = elements});
      for (Store& store : packer.stores) store.tensor = tensor;
      list_.at_load.push_back(launch_of({order_and_join_axes(packer, setting_)}, names));
      return tensor;
    };
    std::vector<Nest> nests;
    nests.reserve(group.nests.size());
    for (const Nest& planned : group.nests) nests.push_back(lay_out(planned, plan_.tensors, setting_, add_packer));
    launches.push_back(launch_of(std::move(nests), std::move(names)));
  }

  int fault_tensor(NodeId gather) {
    const Node& node = graph_[gather];
    const std::string kind = node.origin ? node.origin->op_type : "Gather";
    return add_tensor({.role = TensorRole::Fault,
                       .dtype = DType::Int64,
                       .elements = 1,
                       .node = gather,
                       .culprit = fmt::format("{} \"{}\"", kind, display_name(node)),
                       .complaint = node.op == Op::Segment      ? kBadOffsets
                                    : node.op == Op::GroupedDot ? kBadEndsOfGroups
                                    : kind == kCheck            ? "it failed"
                                                                : ""});
  }

  /// Numbers the buffers as the nests first mention them, so that equal computations become equal kernels.
  Launch launch_of(std::vector<Nest> nests, std::vector<std::string> names) {
    Launch launch;
    const auto bind = [&](int& tensor, bool written) {
      tensor = home_of(tensor);
      tensor = launch.bind(tensor, list_.tensors[tensor].dtype, written);
    };
    for (Nest& nest : nests) {
      for (Term& term : nest.terms) {
        if (term.kind == TermKind::Position) term.tensor = fault_tensor(term.tensor);
        if (term.tensor >= 0) bind(term.tensor, term.kind == TermKind::Position);
      }
      for (Store& store : nest.stores) {
        const NodeId node = list_.tensors[store.tensor].node;
        bind(store.tensor, true);
        if (node >= 0) launch.results[store.tensor] = node;
      }
      form_stages(nest, setting_);
    }
    launch.byte_offsets = rebase_loads(nests, launch.kernel.buffers);
    for (const auto& [id, bounds] : sizes_in(nests)) launch.kernel.sizes.push_back(id);
    launch.kernel.nests = std::move(nests);
    launch.kernel.typical_sizes = plan_.typical_sizes;
    launch.kernel.node_names = std::move(names);
    return launch;
  }

  const Plan& plan_;
  const Graph& graph_;
  Setting setting_;
  LaunchList list_;
  /// For each node whose memory an update takes over, the last update of the chain: they all use its tensor.
  /// Likewise for one that a result is written over.
  std::map<NodeId, NodeId> homes_;
  std::set<NodeId> overwritten_;
};

}  // namespace

LaunchList lower(const Plan& plan, const Graph& graph, const Target& target) {
  return Lowering(plan, graph, target).run();
}

}  // namespace fusile
