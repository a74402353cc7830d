#include "backend/gpu/costs/sketch.h"

#include <map>

#include "backend/gpu/scheduler.h"
#include "nest/rewrites/layout.h"
#include "nest/stages.h"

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

}  // namespace

std::variant<std::vector<Demand>, Refusal> ask_schedules(const Nest& planned, TensorTable tensors,
                                                         const Setting& setting, const Machine& machine) {
  const Kernel kernel = sketch_kernel(planned, tensors, setting);
  const Schedules answer = schedule_nest({kernel.nests.front(), kernel, setting.target, setting.sizes, machine});
  if (const auto* refusal = std::get_if<Refusal>(&answer)) return *refusal;
  std::vector<Demand> parts;
  for (const Schedule& schedule : std::get<std::vector<Schedule>>(answer)) {
    parts.push_back(demand_of(schedule, setting));
  }
  return parts;
}

}  // namespace fusile
