#include "backend/gpu/costs/sketch.h"

#include <algorithm>
#include <map>

#include "backend/gpu/scheduler.h"
#include "nest/nest_builder.h"
#include "nest/rewrites/layout.h"
#include "nest/stages.h"
#include "support/hash.h"

namespace fusile {

namespace {

Kernel sketch_kernel(const Nest& planned, TensorTable tensors, const Setting& setting) {
  Kernel kernel{.typical_sizes = {setting.sizes.begin(), setting.sizes.end()}};
  auto next_packed = static_cast<int>(tensors.size());
  const AddPacker add_packer = [&](const Nest& /*packer*/, const Expr& /*elements*/) { return next_packed++; };
  std::map<int, int> buffers;
  const auto bind = [&](int& tensor, DType dtype, bool written) {
    const auto [entry, is_new] = buffers.try_emplace(tensor, static_cast<int>(buffers.size()));
    const bool is_constant = tensor >= std::ssize(tensors) || tensors[tensor].is_constant;
    if (is_new) kernel.buffers.push_back({.dtype = dtype, .written = written, .read_only = is_constant && !written});
    tensor = entry->second;
  };
  Nest& nest = kernel.nests.emplace_back(lay_out(planned, tensors, setting, add_packer));
  for (Term& term : nest.terms) {
    if (term.tensor >= 0) bind(term.tensor, term.dtype, term.kind == TermKind::Position);
  }
  for (Store& store : nest.stores) bind(store.tensor, nest.terms[store.value].dtype, true);
  form_stages(nest, setting);
  return kernel;
}

/// Of all that the schedule for `stores` depends on.
std::uint64_t hash_of_nest(const Nest& nest, std::span<const Store> stores, TensorTable tensors) {
  std::uint64_t hash = 0;
  const auto add = [&](auto... traits) { ((hash = mix(hash, static_cast<std::uint64_t>(traits))), ...); };
  std::map<int, std::size_t> buffers;
  const auto buffer_of = [&](int tensor) { return buffers.try_emplace(tensor, buffers.size()).first->second; };
  add(nest.batch, nest.rows, nest.sorts, nest.scan.has_value(), nest.scan.value_or(Reducer::Sum),
      nest.has_ragged_rows(), nest.has_ragged_depth());

  std::vector<TermId> roots;
  IndexSet axes = 0;
  for (const Store& store : stores) std::ranges::copy(terms_of(nest, store), std::back_inserter(roots));
  const std::vector<bool> needed = needed_terms(nest, roots);
  std::vector<int> numbers(nest.terms.size());
  for (int count = 0, id = 0; id < std::ssize(nest.terms); ++id) {
    if (!needed[id]) continue;
    const Term& term = nest.terms[id];
    numbers[id] = count++;
    axes |= term.free | term.bound;
    add(term.kind, term.dtype, term.op, term.reducer, term.operand_dtype, term.tf32, term.bound, term.variable,
        term.index.hash(), std::hash<Scalar>()(term.literal));
    for (const TermId operand : term.operands) add(numbers[operand]);
    if (term.kind != TermKind::Load) continue;
    add(buffer_of(term.tensor), tensors[term.tensor].is_constant ? tensors[term.tensor].elements.hash() : 0);
  }
  for (const Store& store : stores) {
    add(buffer_of(store.tensor), store.offset.hash(), numbers[store.value], store.axes);
    axes |= store.axes;
  }
  for (const int axis : ids_in(axes)) add(nest.variables[axis].extent.hash());
  return hash;
}

Demands schedule_sketch(const Kernel& kernel, const Setting& setting, const Machine& machine) {
  const Schedules answer = schedule_nest({kernel.nests.front(), kernel, setting.target, setting.sizes, machine});
  if (const auto* refusal = std::get_if<Refusal>(&answer)) return *refusal;
  std::vector<Demand> parts;
  for (const Schedule& schedule : std::get<std::vector<Schedule>>(answer))
    parts.push_back(demand_of(schedule, setting));
  return parts;
}

}  // namespace

const Demands& ScheduleCache::ask(const Nest& planned, std::span<const Store> stores, TensorTable tensors,
                                  const Setting& setting, bool is_alone) {
  std::uint64_t hash = mix(hash_of_nest(planned, stores, tensors), is_alone ? 1 : 0);
  for (const i64 size : setting.sizes) hash = mix(hash, size);
  if (const auto known = answers_.find(hash); known != answers_.end()) return known->second;
  Nest nest = planned;
  nest.stores.assign(stores.begin(), stores.end());
  Kernel kernel = sketch_kernel(nest, tensors, setting);
  // An empty nest stands for the others.
  if (!is_alone) kernel.nests.emplace_back();
  return answers_.emplace(hash, schedule_sketch(kernel, setting, machine_)).first->second;
}

}  // namespace fusile
