#include "nest/rewrites/layout.h"

#include <map>

#include "nest/constant_operands.h"
#include "nest/nest_builder.h"
#include "nest/operands.h"
#include "nest/rewrites/axis_order.h"
#include "nest/rewrites/nested_reductions.h"
#include "nest/rewrites/packing.h"
#include "nest/rewrites/streamed_sums.h"
#include "nest/rewrites/winograd_weights.h"
#include "nest/stages.h"

namespace fusile {
namespace {

Winograd winograd_for(const Nest& nest, const Term& product, const Setting& setting) {
  if (product.image.empty() || !is_in_image_order(nest, product)) return {};
  Nest staged = nest;
  form_stages(staged, setting);
  return choose_winograd(staged, product, setting).value_or(WinogradChoice{}).algorithm;
}

Nest pack_weights(const Nest& planned, TensorTable tensors, const Setting& setting, const AddPacker& add_packer) {
  const Target& target = setting.target;
  const auto stays_quantized = [&](const Term& product) {
    return has_constant_right(planned, product, tensors) && !is_packable(planned, product, tensors);
  };
  Nest nest = pack_quantized_weights(planned, setting, stays_quantized, add_packer);

  std::map<TermId, Term> packed_loads;
  Winograd winograd;  // Only ever of a nest's one product.
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    if (term.kind != TermKind::Contract || term.quantized) continue;
    if (nest.variables.size() + kAxesOfPacker > kMaxVariables || !is_packable(nest, term, tensors)) continue;
    if (multiplies_bytes(term) && target.packing == Packing::Panels) {
      packed_loads[id] = pack_byte_panels(nest, term, target, add_packer);
      continue;
    }
    auto packed = pack_right_operand(nest, term, target, static_cast<int>(tensors.size()));
    if (!packed) continue;
    packed->load.tensor = add_packer(std::move(packed->packer), packed->elements);
    packed_loads[id] = packed->load;
    winograd = winograd_for(nest, term, setting);
    if (winograd.side == 0) continue;
    packed_loads[id] =
        winograd_weights(packed->load, packed->elements, channels_of(nest, term), winograd, target, add_packer);
  }
  if (packed_loads.empty()) return nest;

  const VariableMap same = VariableMap::identity(nest);
  const Nest rewired = remap(nest, same, [&](TermId id, Term& term, NestBuilder& builder) {
    if (!packed_loads.contains(id)) return;
    term.operands[1] = builder.cast(builder.add(packed_loads[id]), term.dtype);
    term.packed = target.packing == Packing::Panels;
    term.winograd_side = winograd.side;
  });
  return remap(rewired, same);  // Drops the loads of the unpacked weights.
}

}  // namespace

Nest lay_out(const Nest& planned, TensorTable tensors, const Setting& setting, const AddPacker& add_packer) {
  Nest nest = order_and_join_axes(setting.target.is_gpu ? merge_nested_reductions(planned) : planned, setting);
  if (nest.count(TermKind::Contract) == 0) return nest;
  if (!setting.target.is_gpu) nest = defer_row_scalings(nest);
  return pack_weights(nest, tensors, setting, add_packer);
}

}  // namespace fusile
