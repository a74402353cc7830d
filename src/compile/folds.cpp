#include "compile/folds.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "graph/rewriter.h"
#include "nest/nest_builder.h"
#include "nest/operands.h"
#include "nest/rewrites/axis_order.h"
#include "nest/rewrites/fold_rows.h"
#include "nest/rewrites/packing.h"
#include "nest/rewrites/quantized_packing.h"
#include "nest/stages.h"
#include "runtime/arena.h"

namespace fusile {
namespace {

// A longer step is little slower as launches, whose kernels compile in parallel and serve all equal layers.
constexpr std::size_t kMostNestsOfStep = 16;

/// Until a launch is made of them, `tensor` in these is a position in `LaunchList::tensors`.
using Nests = std::vector<Nest>;

/// Calls `visit` with the tensor and the offset of each load and store, and whether it writes.
template <typename Visit>
void for_each_access(Nest& nest, const Visit& visit) {
  for (Term& term : nest.terms) {
    if (term.tensor >= 0) visit(term.tensor, term.index, term.kind == TermKind::Position);
  }
  for (Store& store : nest.stores) visit(store.tensor, store.offset, true);
}

/// What a tensor of a body is in the graph around it.
struct Outside {
  int tensor = 0;
  /// If the body has a slice of that: the elements that follow the axis of the steps, and the place on that axis.
  std::optional<Expr> run;
  Expr step;
  bool is_dense = true;
};

/// Passes may bring in sorts, segments and ragged batches, whose axes must stay as they are.
bool has_only_sums(const Nest& nest) {
  const auto loops = std::ranges::count_if(nest.terms, &Term::is_loop);
  return !nest.scan && !nest.sorts && !nest.ragged &&
         loops == nest.count(TermKind::Reduce) + nest.count(TermKind::Contract);
}

bool chains_product(const Nest& nest) {
  const auto loops = std::ssize(nest.stages) - std::ranges::count(nest.stages, StageKind::Store, &Stage::kind);
  return loops > 1 && nest.has_stage(StageKind::Contract);
}

/// Within one launch a further nest costs a GPU just a barrier, and lets all threads of a block work on the product.
class Unchained final : public Scheduler {
 public:
  explicit Unchained(Scheduler& scheduler) : scheduler_(scheduler) {}

  [[nodiscard]] std::variant<Estimate, Refusal> estimate(std::span<const Nest> nests, TensorTable tensors,
                                                         const Setting& setting) override {
    if (std::ranges::any_of(nests, chains_product)) return Refusal::NoChains;
    return scheduler_.estimate(nests, tensors, setting);
  }

 private:
  Scheduler& scheduler_;
};

enum class Form : std::uint8_t { Either, OneLaunch, Loop };

class FoldLowering {
 public:
  FoldLowering(LaunchList& list, const Launch& placeholder, const FoldPlanning& planning)
      : list_(list),
        placeholder_(placeholder),
        planning_(planning),
        setting_{planning.target, list.typical_sizes},
        planned_{.node = placeholder.fold},
        fold_(planning.graph[planned_.node].get<FoldSteps>()),
        counter_(Expr::size(fold_.counter, {0, std::max<i64>(fold_.count.bounds().max - 1, 1)})) {}

  /// Nothing, and no launch, if `form` allows only one launch and that does not suit.
  std::optional<PlannedFold> run(PlannedBody planned_start, PlannedBody planned_step, Form form) && {
    planned_.start = std::move(planned_start);
    planned_.step = std::move(planned_step);
    const std::size_t first = list_.at_run.size();
    const std::size_t first_at_load = list_.at_load.size();
    const std::size_t first_tensor = list_.tensors.size();
    for (const NamedNode& output : fold_.start->outputs()) {
      const Type& type = (*fold_.start)[output.node].type;
      states_.emplace_back(add_temporary(type.dtype, product(type.shape)), 0).second =
          add_temporary(type.dtype, product(type.shape));
    }
    std::vector<Nests> start = take_in(planned_.start, false);
    std::vector<Nests> step = take_in(planned_.step, true);
    if (planning_.target.packing == Packing::Panels) pack_invariant_weights(step);
    if (form == Form::Loop || !add_one_launch(start, step)) {
      if (form == Form::OneLaunch) {
        list_.at_run.resize(first);
        list_.at_load.resize(first_at_load);
        list_.tensors.resize(first_tensor);
        return std::nullopt;
      }
      add_loop(std::move(start), std::move(step));
    }
    planned_.launches = list_.at_run.size() - first;
    return std::move(planned_);
  }

 private:
  int add_temporary(DType dtype, const Expr& elements) {
    list_.tensors.push_back({.dtype = dtype, .elements = elements});
    return static_cast<int>(list_.tensors.size()) - 1;
  }

  /// The slot in the placeholder of the result for an output of the step, unless nothing reads that.
  [[nodiscard]] std::optional<std::size_t> result_slot(std::size_t output) const {
    for (const auto& [slot, node] : placeholder_.results) {
      if (std::cmp_equal(planning_.graph[node].get<FoldOutput>().position, output)) return slot;
    }
    return std::nullopt;
  }

  [[nodiscard]] Outside slice_of(int tensor, std::span<const Expr> shape, const StepAxis& along) const {
    return {tensor, product(shape.subspan(along.axis)), along.is_reversed ? fold_.count - 1 - counter_ : counter_,
            product(shape.first(along.axis)) == 1};
  }

  Outside place_outside(const PlannedBody& body, StoredTensor tensor, bool is_step) {
    const auto position = static_cast<std::size_t>(tensor.position);
    const std::size_t operands = fold_.scanned.size();
    if (tensor.role == TensorRole::Input) {
      if (position >= operands)
        return {position - operands < states_.size() ? states_[position - operands].first : kTrip};
      if (!fold_.scanned[position]) return {placeholder_.tensors[position]};
      return slice_of(placeholder_.tensors[position], (*body.graph)[tensor.node].type.shape, *fold_.scanned[position]);
    }
    if (tensor.role == TensorRole::Output) {
      if (position < states_.size()) return {is_step ? states_[position].second : states_[position].first};
      const Shape& shape = (*body.graph)[body.graph->outputs()[position].node].type.shape;
      const std::optional<std::size_t> slot = result_slot(position);
      if (!slot) return slice_of(add_temporary(tensor.dtype, tensor.elements * fold_.count), shape, {});
      return slice_of(placeholder_.tensors[*slot], shape,
                      planning_.graph[placeholder_.results.at(*slot)].get<FoldOutput>().stacked);
    }
    tensor.node = -1;
    list_.tensors.push_back(std::move(tensor));
    const int id = static_cast<int>(list_.tensors.size()) - 1;
    if (list_.tensors.back().role == TensorRole::Temporary) temporaries_.push_back(id);
    return {id};
  }

  /// Returns the nests of each launch of a run, and moves the body's work at load to the list.
  std::vector<Nests> take_in(const PlannedBody& body, bool is_step) {
    std::map<int, Outside> places;
    const auto outside = [&](int tensor) -> const Outside& {
      if (!places.contains(tensor)) places[tensor] = place_outside(body, body.list.tensors[tensor], is_step);
      return places[tensor];
    };
    // Equal temporaries take turns in a tensor, as they would in the arena, which sees all of a step as alive.
    for (const ArenaPlan arena(body.list); const std::vector<int>& slot : arena.slots()) {
      for (const int tensor : slot) {
        const auto is_alike = [&](int other) {
          return body.list.tensors[other].dtype == body.list.tensors[tensor].dtype &&
                 body.list.tensors[other].elements == body.list.tensors[tensor].elements;
        };
        places.try_emplace(tensor, outside(*std::ranges::find_if(slot, is_alike)));
      }
    }
    for (Launch launch : body.list.at_load) {
      for (int& tensor : launch.tensors) tensor = outside(tensor).tensor;
      launch.results.clear();
      list_.at_load.push_back(std::move(launch));
    }
    std::vector<Nests> launches;
    for (const Launch& launch : body.list.at_run) {
      std::vector<Outside> buffers(launch.tensors.size());
      std::ranges::transform(launch.tensors, buffers.begin(), outside);
      Nests& nests = launches.emplace_back();
      for (const Nest& nest : launch.kernel.nests) nests.push_back(moved_outside(nest, launch, buffers));
      for (const std::string& name : launch.kernel.node_names) {
        if (std::ranges::count(names_, name) == 0) names_.push_back(name);
      }
    }
    return launches;
  }

  [[nodiscard]] Nest moved_outside(Nest nest, const Launch& launch, std::span<const Outside> buffers) const {
    const bool may_split = has_only_sums(nest) && !chains_product(nest);
    // An axis that spans several runs of a slice would leave divisions in its offsets.
    for (std::size_t slot = 0; slot < buffers.size(); ++slot) {
      if (buffers[slot].is_dense || !may_split) continue;
      std::optional<Expr> first;
      for_each_access(nest, [&](int buffer, const Expr& offset, bool) {
        if (!first && std::cmp_equal(buffer, slot)) first = offset;
      });
      if (first) split_at(nest, *first, *buffers[slot].run);
    }
    const auto move = [&](int& buffer, Expr& offset) {
      const auto& [tensor, run, step, is_dense] = buffers[buffer];
      offset = offset + static_cast<i64>(launch.byte_offsets[buffer] / bytes_of(launch.kernel.buffers[buffer].dtype));
      if (run) offset = offset + (step * *run) + (is_dense ? 0 : floor_div(offset, *run) * *run * (fold_.count - 1));
      buffer = tensor;
    };
    for (Store& store : nest.stores) move(store.tensor, store.offset);
    return remap(nest, VariableMap::identity(nest), [&](TermId, Term& term, NestBuilder&) {
      if (term.tensor >= 0) move(term.tensor, term.index);
      if (term.tensor == kTrip) term = {.kind = TermKind::Index, .dtype = DType::Int64, .index = counter_};
    });
  }

  [[nodiscard]] bool is_own(int tensor) const {
    const auto holds = [&](const std::pair<int, int>& state) {
      return state.first == tensor || state.second == tensor;
    };
    return std::ranges::any_of(states_, holds) || std::ranges::count(temporaries_, tensor) != 0;
  }

  [[nodiscard]] bool is_invariant(const Nest& nest, TermId root) const {
    const std::vector<bool> needed = needed_terms(nest, std::span(&root, 1));
    bool varies = false;
    for (TermId id = 0; id <= root; ++id) {
      if (!needed[id]) continue;
      varies = varies || is_own(nest.terms[id].tensor) || nest.terms[id].kind == TermKind::Position;
      for_each_atom(nest.terms[id].index, [&](const Atom& atom) {
        varies = varies || (atom.kind == AtomKind::Size && atom.id == fold_.counter);
      });
    }
    return !varies;
  }

  /// Weights that are given at run time are packed once for each run, and not for each step.
  void pack_invariant_weights(std::vector<Nests>& step) {
    Nests packers;
    for (Nest& nest : step | std::views::join) {
      if (!has_only_sums(nest)) continue;
      std::map<TermId, Term> loads;
      for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
        const Term& term = nest.terms[id];
        if (term.kind != TermKind::Contract || term.packed || term.quantized || multiplies_bytes(term)) continue;
        // Many narrow matrices would grow several times.
        const bool fills_panels =
            setting_.count(nest.extent(term.free & ~nest.outer())) >= planning_.target.tile_columns;
        if ((nest.batch != 0 && !fills_panels) || nest.variables.size() + kAxesOfPacker > kMaxVariables ||
            !is_invariant(nest, term.operands[1]))
          continue;
        const auto packed = pack_right_operand(nest, term, planning_.target, static_cast<int>(list_.tensors.size()));
        add_temporary(packed.value().load.dtype, packed->elements);
        packers.push_back(order_and_join_axes(packed->packer, setting_));
        loads[id] = packed->load;
      }
      const VariableMap same = VariableMap::identity(nest);
      const auto rewire = [&](TermId id, Term& term, NestBuilder& builder) {
        if (!loads.contains(id)) return;
        term.operands[1] = builder.add(loads[id]);
        term.packed = true;
      };
      if (!loads.empty()) nest = remap(remap(nest, same, rewire), same);
    }
    planned_.packs = !packers.empty();
    if (planned_.packs) append(bind(std::move(packers)));
  }

  /// Those of the last states that are read.
  [[nodiscard]] Nests copies_of_states() const {
    Nests nests;
    for (const auto& [slot, node] : placeholder_.results) {
      const std::size_t state = planning_.graph[node].get<FoldOutput>().position;
      if (state >= states_.size()) continue;
      const StoredTensor& last = list_.tensors[states_[state].first];
      NestBuilder copy;
      const Expr element = last.elements == 1 ? 0 : copy.nest().variable(copy.add_variable(last.elements));
      const TermId value =
          copy.add({.kind = TermKind::Load, .dtype = last.dtype, .index = element, .tensor = states_[state].first});
      copy.nest().rows = element.indices();
      copy.nest().stores.push_back({placeholder_.tensors[slot], element, value, element.indices()});
      nests.push_back(std::move(copy.nest()));
    }
    return nests;
  }

  [[nodiscard]] Launch bind(Nests nests) const {
    Launch launch{.kernel = {.typical_sizes = list_.typical_sizes, .node_names = names_}};
    for (Nest& nest : nests) {
      for_each_access(nest, [&](int& tensor, const Expr&, bool writes) {
        tensor = launch.bind(tensor, list_.tensors[tensor].dtype, writes);
      });
    }
    launch.byte_offsets.resize(launch.tensors.size());
    for (const auto& [id, bounds] : sizes_in(nests)) launch.kernel.sizes.push_back(id);
    launch.kernel.nests = std::move(nests);
    return launch;
  }

  void finish(Launch& launch) const {
    for (Nest& nest : launch.kernel.nests) form_stages(nest, setting_);
    if (planning_.target.has_dependent_launch) launch.note_read_only_buffers(list_.tensors);
  }

  void append(Launch launch) {
    finish(launch);
    list_.at_run.push_back(std::move(launch));
  }

  bool add_one_launch(const std::vector<Nests>& start, const std::vector<Nests>& step) {
    SerialFold fold{.steps = fold_.count, .counter = fold_.counter};
    Nests nests;
    std::ranges::copy(start | std::views::join, std::back_inserter(nests));
    fold.step_begin = nests.size();
    std::ranges::copy(step | std::views::join, std::back_inserter(nests));
    fold.step_end = nests.size();
    if (fold.step_end - fold.step_begin > kMostNestsOfStep || !std::ranges::all_of(nests, has_only_sums)) return false;
    std::ranges::move(copies_of_states(), std::back_inserter(nests));

    Launch launch = bind(std::move(nests));
    for (const auto& [current, next] : states_) {
      const DType dtype = list_.tensors[current].dtype;
      fold.states.emplace_back(launch.bind(current, dtype, true), 0).second = launch.bind(next, dtype, true);
    }
    for (int slot = 0; slot < std::ssize(launch.tensors); ++slot) {
      const int tensor = launch.tensors[slot];
      if (is_own(tensor)) fold.on_chip[slot] = list_.tensors[tensor].elements;
      for (const auto& [own, node] : placeholder_.results) {
        if (placeholder_.tensors[own] == tensor) launch.results[slot] = node;
      }
    }
    Kernel& kernel = launch.kernel;
    kernel.fold = std::move(fold);
    kernel.sizes.clear();
    for (const auto& [id, bounds] : sizes_of(kernel)) {
      if (id != fold_.counter) kernel.sizes.push_back(id);
    }
    find_rows(kernel, states_.empty() ? Shape() : (*fold_.start)[fold_.start->outputs().front().node].type.shape);
    finish(launch);
    planned_.is_one_launch = planning_.suits_one_launch(kernel);
    if (!planned_.is_one_launch) return false;
    for (const auto& [slot, elements] : kernel.fold->on_chip) {
      if (planning_.target.is_gpu) list_.tensors[launch.tensors[slot]].elements = 1;
    }
    list_.at_run.push_back(std::move(launch));
    return true;
  }

  /// A state and its successor take turns in the halves of one tensor, so that the steps differ only in the counter.
  void add_loop(std::vector<Nests> start, std::vector<Nests> step) {
    const auto add = [&](Nests nests, const Expr& steps_before) {
      for (Nest& nest : nests) {
        for_each_access(nest, [&](int& tensor, Expr& offset, bool) {
          for (const auto& [current, next] : states_) {
            if (tensor != current && tensor != next) continue;
            offset = offset + (mod(steps_before + (tensor == next ? 1 : 0), 2) * list_.tensors[next].elements);
            tensor = current;
          }
        });
      }
      if (!nests.empty()) append(bind(std::move(nests)));
    };
    for (Nests& nests : start) add(std::move(nests), 0);
    const std::size_t begin = list_.at_run.size();
    for (Nests& nests : step) add(std::move(nests), counter_);
    list_.loops.push_back({begin, list_.at_run.size(), fold_.count, fold_.counter});
    add(copies_of_states(), fold_.count);
    for (const auto& [current, next] : states_) list_.tensors[current].elements = list_.tensors[next].elements * 2;
  }

  /// In the place of a tensor, for the input that is the number of the step.
  static constexpr int kTrip = std::numeric_limits<int>::max();

  LaunchList& list_;
  const Launch& placeholder_;
  const FoldPlanning& planning_;
  Setting setting_;
  PlannedFold planned_;
  const FoldSteps& fold_;
  Expr counter_;
  /// The tensors of each state and of its successor.
  std::vector<std::pair<int, int>> states_;
  std::vector<int> temporaries_;
  std::vector<std::string> names_;
};

/// A step never reads a stack. So all that passes between its nests is on chip, where the rows are checked, and where
/// a barrier orders it.
Graph copy_reread_slices(const Graph& step, std::size_t states) {
  const std::vector<int> uses = count_uses(step);
  Graph result = with_inputs_of(step);
  const std::vector<NodeId> images =
      rewrite_nodes(step, result, [](Graph& target, Node node, NodeId) { return target.add(std::move(node)); });
  for (const auto& [name, id] : step.outputs()) {
    const bool is_reread = result.outputs().size() >= states && uses[id] > 1;
    const Node copy{.op = Op::Reshape, .operands = {images[id]}, .type = step[id].type, .origin = step[id].origin};
    result.add_output(name, is_reread ? result.add(copy) : images[id]);
  }
  return result;
}

PlannedFold expand_fold(LaunchList& list, const Launch& placeholder, const FoldPlanning& planning) {
  const auto& fold = planning.graph[placeholder.fold].get<FoldSteps>();
  PlannedBody start = planning.plan(fold.start, planning.scheduler);
  PlannedBody step = planning.plan(fold.step, planning.scheduler);
  const auto has_chain = [](const Group& group) { return std::ranges::any_of(group.nests, chains_product); };
  const bool unchains = planning.target.is_gpu && std::ranges::any_of(step.plan.at_run, has_chain);
  if (unchains) {
    Unchained unchained(planning.scheduler);
    auto whole =
        FoldLowering(list, placeholder, planning).run(start, planning.plan(fold.step, unchained), Form::OneLaunch);
    if (whole) return *std::move(whole);
  }
  return FoldLowering(list, placeholder, planning)
      .run(std::move(start), std::move(step), unchains ? Form::Loop : Form::Either)
      .value();
}

}  // namespace

Graph optimize_folds(Graph graph, const std::function<Graph(const Graph&)>& optimize) {
  if (!has_primitive(graph, Op::Fold)) return graph;
  return rewrite(graph, [&](Graph& target, Node node, NodeId) {
    if (auto* fold = std::get_if<FoldSteps>(&node.attributes)) {
      fold->start = std::make_shared<const Graph>(optimize(*fold->start));
      fold->step =
          std::make_shared<const Graph>(copy_reread_slices(optimize(*fold->step), fold->start->outputs().size()));
    }
    return target.add(std::move(node));
  });
}

std::vector<PlannedFold> expand_folds(LaunchList& list, const FoldPlanning& planning) {
  std::vector<PlannedFold> folds;
  for (Launch& launch : std::exchange(list.at_run, {})) {
    if (launch.fold < 0) {
      list.at_run.push_back(std::move(launch));
    } else {
      folds.push_back(expand_fold(list, launch, planning));
    }
  }
  return folds;
}

}  // namespace fusile
