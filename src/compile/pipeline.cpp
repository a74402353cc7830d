#include "compile/pipeline.h"

#include <algorithm>

#include "compile/bucketed_sizes.h"
#include "compile/planning.h"
#include "graph/rewriter.h"
#include "graph/verifier.h"
#include "passes/append_in_place.h"
#include "passes/assign_layouts.h"
#include "passes/chunk_logits.h"
#include "passes/claim_memory.h"
#include "passes/connect_folds.h"
#include "passes/drop_repeated_shifts.h"
#include "passes/eliminate_common_subexpressions.h"
#include "passes/eliminate_dead_code.h"
#include "passes/find_products.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_constants.h"
#include "passes/fuse_into_folds.h"
#include "passes/gather_before_rows.h"
#include "passes/group_gathered_products.h"
#include "passes/isolate_outputs.h"
#include "passes/legalize/concatenate_in_place.h"
#include "passes/legalize/copy_depthwise_filters.h"
#include "passes/legalize/cut_statistics_for_tiles.h"
#include "passes/legalize/lower_transforms.h"
#include "passes/legalize/multiply_bytes.h"
#include "passes/legalize/narrow_scans.h"
#include "passes/legalize/offer_operand_copies.h"
#include "passes/legalize/pad_channels.h"
#include "passes/legalize/split_deep_products.h"
#include "passes/legalize/split_image_groups.h"
#include "passes/legalize/split_long_reductions.h"
#include "passes/legalize/split_long_scans.h"
#include "passes/legalize/split_long_segments.h"
#include "passes/legalize/split_long_sorts.h"
#include "passes/legalize/split_wide_concatenations.h"
#include "passes/legalize/transpose_images.h"
#include "passes/legalize/widen_grouped_products.h"
#include "passes/lower_precision.h"
#include "passes/order_updates.h"
#include "passes/quantize_weights.h"
#include "passes/reassociate_products.h"
#include "passes/reduce_in_parts.h"
#include "passes/reduce_top_k.h"
#include "passes/rematerialize.h"
#include "passes/simplify_algebra.h"
#include "passes/simplify_routing.h"
#include "passes/sort_scatters.h"
#include "passes/specialize_sizes.h"
#include "passes/split_complex.h"
#include "support/progress.h"

namespace fusile {
namespace {

Graph apply_precision(Graph graph, Precision precision, const Target& target) {
  if (precision == Precision::Full) return graph;
  if (precision == Precision::TFloat32) return target.tf32_flops_per_us > 0 ? passes::allow_tf32(graph) : graph;
  const DType dtype = precision == Precision::BFloat16 ? DType::BFloat16 : DType::Float16;
  return passes::eliminate_dead_code(passes::lower_precision(graph, dtype));
}

Graph optimize(const Graph& traced, const Options& options, const Target& target) {
  // First, because they ask about sizes.
  Graph graph = passes::lower_transforms(passes::split_complex(passes::append_in_place(traced)), target);
  // Equalities found late in the trace, and the bounds of each size's class, reach every node.
  traced.sizes().classify();
  graph = passes::split_long_scans(passes::specialize_sizes(graph));
  graph = passes::reduce_in_parts(passes::drop_repeated_shifts(passes::fold_constants(graph)));
  // Simplifying shows which axes of a scatter's indices only repeat.
  graph = passes::group_gathered_products(passes::simplify_algebra(graph), target);
  graph = passes::sort_scatters(passes::simplify_routing(std::move(graph)));
  // A GPU does better to pick in the block of each row, than in the one block that sums the losses.
  graph = passes::gather_before_rows(graph, /*only_if_shared=*/target.is_gpu);
  // These count consumers, so they come after copies are merged and dead users are gone.
  graph = passes::fuse_into_folds(passes::eliminate_dead_code(passes::eliminate_common_subexpressions(graph)));
  graph = passes::eliminate_dead_code(passes::reassociate_products(passes::reduce_top_k(std::move(graph))));
  graph = passes::eliminate_dead_code(passes::fold_batch_norm(graph));
  graph = passes::eliminate_common_subexpressions(passes::multiply_bytes(graph, target));
  // After batch norm has gone into the weights, so that they are rounded once.
  if (options.quantize != Quantize::None) {
    graph = passes::eliminate_common_subexpressions(passes::quantize_weights(graph, options.quantize));
  }
  graph = apply_precision(passes::eliminate_dead_code(std::move(graph)), options.precision, target);
  // After that, since a model that spells no product has not allowed it a lower precision.
  graph = passes::chunk_logits(passes::find_products(std::move(graph)));
  graph = passes::widen_grouped_products(std::move(graph), target);
  if (target.half_flops_per_us > 0) graph = passes::pad_channels(graph, target);
  if (target.segment_columns > 0) graph = passes::split_long_segments(graph, target);
  if (target.longest_sort > 0) graph = passes::split_long_sorts(graph, target.longest_sort);
  if (target.longest_row > 0 || has_primitive(graph, Op::Convolution)) {
    graph = passes::cut_statistics_for_tiles(std::move(graph), target);
    graph = target.longest_row > 0 ? passes::split_long_reductions(graph, target) : passes::split_image_groups(graph);
    graph = passes::eliminate_common_subexpressions(graph);
  }
  if (!target.is_gpu && passes::leaves_cores_idle(graph, target))
    graph = passes::eliminate_common_subexpressions(passes::split_long_reductions(graph, target));
  if (target.is_gpu) graph = passes::narrow_scans(passes::split_wide_concatenations(std::move(graph)));
  graph = passes::connect_folds(std::move(graph));

  // From here on nothing may simplify: it would undo the copies, and lose the layouts.
  graph = passes::isolate_outputs(passes::rematerialize(std::move(graph), target));
  graph = passes::eliminate_dead_code(passes::order_updates(passes::claim_memory(graph)));
  if (target.is_gpu) graph = passes::concatenate_in_place(std::move(graph));
  graph = passes::copy_depthwise_filters(passes::assign_layouts(graph), target);
  if (target.has_winograd) graph = passes::transpose_images(graph);
  verify(graph);
  return graph;
}

/// These add kernels, so they leave the steps of folds alone, which must become one.
Graph suit_matrix_units(Graph optimized, const Target& target) {
  if (target.half_flops_per_us == 0) return optimized;
  Graph graph = passes::split_deep_products(passes::offer_operand_copies(std::move(optimized), target), target);
  verify(graph);
  return graph;
}

LibraryUse library_use(const Graph& graph, const Options& options) {
  // A library needs a workspace.
  if (!options.libraries || options.memory_limit) return LibraryUse::None;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool is_product = node.op == Op::Dot || node.op == Op::Convolution;
    if (is_product && node.type.dtype != graph[node.operands.front()].type.dtype) return LibraryUse::WideSums;
  }
  return LibraryUse::RoundedSums;
}

}  // namespace

void operator+=(Stats& total, const Stats& more) {
  total = {total.variants + more.variants, total.kernels_compiled + more.kernels_compiled,
           std::max(total.arena_bytes, more.arena_bytes), std::max(total.weight_bytes, more.weight_bytes)};
}

std::shared_ptr<const Compiled> compile(const Graph& traced, std::span<const i64> sizes, const Toolchain& toolchain) {
  const auto& [backend, options, own_passes, saved] = toolchain;
  const Progress progress;
  const auto optimized = [&](const Graph& given) {
    return optimize(toolchain.passes ? toolchain.passes(given) : given, toolchain.options, toolchain.backend->target());
  };
  Graph graph = optimize_folds(suit_matrix_units(optimized(traced), backend->target()), optimized);
  auto [plan, list, folds] = plan_within_limits(graph, sizes, *backend, options);
  std::optional<Footprint> footprint = options.memory_limit ? std::optional(Footprint(list)) : std::nullopt;
  auto alternatives = Alternatives::fit(list, sizes, bucketed_sizes(graph, sizes.size()), backend);
  Tuning tuning = options.tune ? tune(list, sizes, library_use(graph, options), *backend) : Tuning();
  Program program(std::move(list), backend, tuning.executables, saved.get(), std::move(alternatives));
  return std::make_shared<const Compiled>(Compiled{std::move(graph), std::move(plan), std::move(folds),
                                                   std::move(tuning), std::move(program), std::move(footprint)});
}

}  // namespace fusile
