// Prints a kernel. The text is its identity in the caches, so it leaves out nothing that a back end can see.
#include "nest/kernel.h"

#include <map>

#include "nest/expressions.h"
#include "support/dtype.h"
#include "support/text.h"

namespace fusile {
namespace {

std::string axes_text(IndexSet axes) {
  return "(" + join(ids_in(axes), " ", [](int id) { return fmt::format("i{}", id); }) + ")";
}

std::string terms_text(const std::vector<TermId>& ids) {
  return join(ids, " ", [](TermId id) { return fmt::format("t{}", id); });
}

std::string image_text(const Term& product) {
  if (product.winograd_side == 0) return "";
  return fmt::format(", by Winograd in squares of {} on {}×{} pixels", product.winograd_side,
                     to_string(product.image[0]), to_string(product.image[1]));
}

std::string term_text(const Term& term) {
  const std::string operands = terms_text(term.operands);
  std::string index = to_string(term.index);
  switch (term.kind) {
    case TermKind::Literal: return to_string(term.literal);
    case TermKind::Index: return index;
    case TermKind::Condition: return index + " >= 0";
    case TermKind::Load:
      return fmt::format("b{}[{}]{}{}", term.tensor, index, operands.empty() ? "" : " if ", operands);
    case TermKind::Apply: return fmt::format("{} {}", primitive(term.op).name, operands);
    case TermKind::Position:
      return fmt::format("i{} = position {} below {}, else b{}", term.variable, operands, index, term.tensor);
    case TermKind::Reduce: return fmt::format("{} {} {}", name_of(term.reducer), axes_text(term.bound), operands);
    case TermKind::Transform:
      return fmt::format("{} {} {} at {}", term.inverse ? "ifft" : "fft", axes_text(term.bound), operands, index);
    case TermKind::Bin: return fmt::format("number {} of {}", index, operands);
    case TermKind::Segment:
      return fmt::format("{} of segment {} {} {}", name_of(term.reducer), index, axes_text(term.bound), operands);
    case TermKind::Search: return fmt::format("search {} {}", axes_text(term.bound), operands);
    case TermKind::Contract:
      return fmt::format("contract {} {} as {}{}{}", axes_text(term.bound), operands,
                         term.tf32 ? "tf32" : name_of(term.operand_dtype),
                         term.packed      ? ", packed"
                         : term.quantized ? ", quantized"
                                          : "",
                         image_text(term));
  }
  FUSILE_UNREACHABLE();
}

std::string lanes_text(int axis) { return axis < 0 ? "" : fmt::format(", lanes along i{}", axis); }

std::string stage_text(const Nest& nest, const Stage& stage) {
  const std::string loops = axes_text(stage.axes) + lanes_text(stage.lane_axis);
  if (stage.kind != StageKind::Store) {
    const char* loop = stage.kind == StageKind::Reduce ? "reduce" : "contract";
    return fmt::format("  {} {}: {}{}{}\n", stage.kind == StageKind::Transform ? "transform" : loop, loops,
                       terms_text(stage.results), stage.kept.empty() ? "" : ", keeping ", terms_text(stage.kept));
  }
  std::string running = nest.sorts ? " the order along" : "";
  if (nest.scan) running = fmt::format(" the running {} along", name_of(*nest.scan));
  return fmt::format("  store{} {}: {}\n", running, loops, join(stage.stores, "; ", [&](int position) {
                       const Store& store = nest.stores[position];
                       return fmt::format("b{}[{}] = t{}", store.tensor, to_string(store.offset), store.value);
                     }));
}

std::string fold_text(const SerialFold& fold) {
  const auto sizes = [](const Expr& size) { return to_string(size); };
  std::string text = fmt::format("fold of nests {} to {} for s{} < {}, in rows [{}] along {}\n", fold.step_begin,
                                 fold.step_end, fold.counter, sizes(fold.steps), join(fold.rows, ", ", sizes),
                                 join(fold.row_axes, "; ", [](const std::vector<int>& axes) { return join(axes); }));
  for (const auto& [current, next] : fold.states) text += fmt::format("  state b{}, next b{}\n", current, next);
  for (const auto& [buffer, elements] : fold.on_chip) text += fmt::format("  b{} holds {}\n", buffer, sizes(elements));
  return text;
}

std::string nest_text(const Nest& nest) {
  std::string text = fmt::format("nest over batch {}, rows {}{}\n", axes_text(nest.batch), axes_text(nest.rows),
                                 lanes_text(nest.lane_axis));
  if (nest.ragged)
    text += fmt::format("  {} from t{} up to t{}\n", nest.ragged->is_depth ? "depth" : "rows", nest.ragged->begin,
                        nest.ragged->end);
  for (std::size_t id = 0; id < nest.variables.size(); ++id) {
    text += fmt::format("  i{} < {}\n", id, to_string(nest.variables[id].extent));
  }
  for (std::size_t id = 0; id < nest.terms.size(); ++id) {
    text += fmt::format("  t{}: {} = {}\n", id, name_of(nest.terms[id].dtype), term_text(nest.terms[id]));
  }
  for (const Stage& stage : nest.stages) text += stage_text(nest, stage);
  return text;
}

}  // namespace

std::map<int, Interval> sizes_in(const std::vector<Nest>& nests) {
  std::map<int, Interval> sizes;
  const auto note = [&](const Atom& atom) {
    if (atom.kind == AtomKind::Size) sizes[atom.id] = atom.bounds;
  };
  for (const Nest& nest : nests) for_each_expression(nest, [&](const Expr& expr) { for_each_atom(expr, note); });
  return sizes;
}

std::map<int, Interval> sizes_of(const Kernel& kernel) {
  std::map<int, Interval> sizes = sizes_in(kernel.nests);
  if (!kernel.fold) return sizes;
  Nest counts{.variables = {{kernel.fold->steps}}};
  for (const auto& [buffer, elements] : kernel.fold->on_chip) counts.variables.push_back({elements});
  sizes.merge(sizes_in(std::vector{counts}));
  return sizes;
}

std::set<int> buffers_in(const Nest& nest) {
  std::set<int> buffers;
  for (const Term& term : nest.terms) {
    if (term.kind == TermKind::Load) buffers.insert(term.tensor);
  }
  for (const Store& store : nest.stores) buffers.insert(store.tensor);
  return buffers;
}

namespace {

std::string kernel_text(const Kernel& kernel, std::string_view sizes) {
  std::string text;
  for (std::size_t id = 0; id < kernel.buffers.size(); ++id) {
    const Buffer& buffer = kernel.buffers[id];
    text += fmt::format("{} b{}: {}{}\n", buffer.written ? "out" : "in", id, name_of(buffer.dtype),
                        buffer.read_only ? ", read-only" : "");
  }
  if (kernel.schedule != 0) text += fmt::format("schedule {}\n", kernel.schedule);
  text += sizes;
  if (kernel.fold) text += fold_text(*kernel.fold);
  for (const Nest& nest : kernel.nests) text += nest_text(nest);
  return text;
}

}  // namespace

std::string computation_text(const Kernel& kernel) { return kernel_text(kernel, ""); }

std::string to_string(const Kernel& kernel) {
  std::string sizes;
  for (const auto& [id, bounds] : sizes_of(kernel)) {
    sizes += fmt::format("size s{} in [{}, {}], typically {}\n", id, bounds.min, bounds.max, kernel.typical_sizes[id]);
  }
  return kernel_text(kernel, sizes);
}

}  // namespace fusile
