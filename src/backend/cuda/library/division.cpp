#include "backend/cuda/library/division.h"

#include <algorithm>
#include <map>

#include "nest/axis_roles.h"
#include "nest/nest_builder.h"
#include "nest/operands.h"
#include "nest/stages.h"

namespace fusile::cuda {
namespace {

/// Whether all that the nest does is to store product `id`, as a library would.
bool only_stores(const Nest& nest, TermId id) {
  const Term& product = nest.terms[id];
  const Store& store = nest.stores.front();
  const Term& value = nest.terms[store.value];
  const bool is_rounded = value.kind == TermKind::Apply && value.op == Op::Cast && value.operands.front() == id &&
                          value.dtype == multiplied_type(product);
  return nest.stores.size() == 1 && (store.value == id || is_rounded) && store.offset == result_offset(nest, product);
}

class Divider {
 public:
  Divider(const Kernel& kernel, const Target& target, bool may_round_sums)
      : setting_{target, kernel.typical_sizes}, may_round_sums_(may_round_sums), division_{.epilogue = kernel} {
    division_.epilogue.nests.clear();
  }

  /// False if a product of the nest is not one for a library.
  bool add(const Nest& nest) {
    if (nest.ragged) return false;
    std::map<TermId, Term> loads;
    for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
      const Term& product = nest.terms[id];
      if (product.kind != TermKind::Contract) continue;
      if (!add_problem(nest, product)) return false;
      if (only_stores(nest, id)) {
        division_.products.back().result = nest.stores.front().tensor;
        return true;
      }
      loads[id] = add_scratch(nest, product);
    }
    Nest rest = loads.empty() ? nest : with_loads(nest, loads);
    if (!loads.empty()) {
      if (assign_roles(rest, setting_.target)) return false;
      form_stages(rest, setting_);
    }
    division_.epilogue.nests.push_back(std::move(rest));
    return true;
  }

  std::optional<Division> finish() && {
    return division_.products.empty() ? std::nullopt : std::optional(std::move(division_));
  }

 private:
  bool add_problem(const Nest& nest, const Term& product) {
    if (!is_float(product.dtype) || !contains(product.free, nest.outer())) return false;
    if (const auto matmul = as_matmul(nest, product)) {
      division_.products.push_back({*matmul});
    } else if (const auto convolution = as_convolution(nest, product)) {
      division_.products.push_back({*convolution});
    } else {
      return false;
    }
    return true;
  }

  /// Gives the last problem a buffer for its result, and returns the load from that.
  Term add_scratch(const Nest& nest, const Term& product) {
    const DType dtype = may_round_sums_ ? multiplied_type(product) : product.dtype;
    std::vector<Buffer>& buffers = division_.epilogue.buffers;
    const auto buffer = static_cast<int>(buffers.size());
    buffers.push_back({.dtype = dtype, .written = true});
    division_.scratch_elements.push_back(nest.extent(product.free).constant_part());
    division_.products.back().result = buffer;
    return {.kind = TermKind::Load, .dtype = dtype, .index = result_offset(nest, product), .tensor = buffer};
  }

  static Nest with_loads(const Nest& nest, const std::map<TermId, Term>& loads) {
    const VariableMap same = VariableMap::identity(nest);
    const Nest rewired = remap(nest, same, [&](TermId id, Term& term, NestBuilder& builder) {
      if (!loads.contains(id)) return;
      const TermId value = builder.cast(builder.add(loads.at(id)), term.dtype);
      term = builder[value];
    });
    return remap(rewired, same);  // Drops the loads of the operands.
  }

  Setting setting_;
  bool may_round_sums_;
  Division division_;
};

}  // namespace

std::optional<Division> divide(const Kernel& kernel, const Target& target, bool may_round_sums) {
  if (!kernel.sizes.empty()) return std::nullopt;
  Divider divider(kernel, target, may_round_sums);
  if (!std::ranges::all_of(kernel.nests, [&](const Nest& nest) { return divider.add(nest); })) return std::nullopt;
  return std::move(divider).finish();
}

}  // namespace fusile::cuda
