// Operators on boxes.
#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "ops/compaction.h"
#include "ops/ops.h"
#include "ops/regions.h"
#include "ops/suppression.h"

namespace fusile::onnx {
namespace {

using namespace ops;
using flow::Operands;

/// An optional input of one element. An empty one is left out too.
std::optional<Value> parameter(const std::optional<Value>& given, DType dtype) {
  if (!given || product(given->shape()) == 0) return std::nullopt;
  return reshape(cast(*given, dtype), {});
}

Value most_kept(Graph& graph, const std::optional<Value>& given) {
  return parameter(given, DType::Int64).value_or(from_size(graph, 0));
}
Value count_in_rows(Value mask) { return sum(cast(mask, DType::Int64), {1}); }

/// Gives the order of the boxes, [batch × classes, boxes]; how many of each row pass the threshold; and the most of
/// those. Operands: the boxes, the scores and their threshold.
Values rank_boxes(Graph& graph, const Operands& in) {
  const Value boxes = *in[0];
  if (in[1]->rank() != 3 || !graph.sizes().is_equal(boxes.shape(), {in[1]->size(0), in[1]->size(2), 4})) {
    fail("expected boxes [batch, n, 4] and scores [batch, classes, n], got {} and {}",
         graph.sizes().describe(boxes.shape()), graph.sizes().describe(in[1]->shape()));
  }
  const Value scores = reshape(widen(*in[1]), {in[1]->size(0) * in[1]->size(1), in[1]->size(2)});
  const std::optional<Value> threshold = parameter(in[2], scores.dtype());
  if (!threshold) {
    const Value count = from_size(graph, scores.size(1));
    return {argsort(scores, 1, /*descending=*/true), broadcast_to(count, {scores.size(0), 1}), count};
  }
  const Value passes = ops::greater(scores, *threshold);
  const Value counts = count_in_rows(passes);
  // A NaN does not pass, so it must not come first.
  return {argsort(where(passes, scores, *threshold), 1, /*descending=*/true), counts,
          maximum(reshape(reduce(counts, Reducer::Max, {0}), {}), 0)};
}

/// Gives the corners of the best boxes of each row, in whole blocks; which of them are candidates; and the blocks.
/// Operands: the boxes, and what `rank_boxes` gives.
Values line_up(Graph& graph, const Operands& in, bool are_centred) {
  const Value order = *in[1];
  const Expr longest = as_sizes(*in[3]).front();
  const Expr blocks = ceil_div(longest, kSuppressionBlock);
  const Expr length = blocks * kSuppressionBlock;
  const Value best = pad(narrow(order, 1, 0, longest), {{0, length - longest}}, from_size(graph, 0));
  const Expr classes = floor_div(order.size(0), max(in[0]->size(0), 1));
  const Value corners = repeat(corners_of(*in[0], are_centred), 1, classes);
  return {take_along_axis(corners, broadcast_to(best, {4, order.size(0), length}), 2),
          less(iota(graph, {length}), *in[2]), from_size(graph, blocks)};
}

/// Gives the candidates of a block that no earlier box rules out, and which of its boxes overlap which later ones.
/// Operands: the block's number, what is kept so far, the corners, and the threshold.
Values open_block(Graph& graph, const Operands& in) {
  const Expr start = as_sizes(*in[0]).front() * kSuppressionBlock;
  const Value threshold = parameter(in[3], in[2]->dtype()).value_or(scalar_like(*in[2], 0));
  const Value block = narrow(*in[2], 2, start, kSuppressionBlock);
  Value candidates = narrow(*in[1], 1, start, kSuppressionBlock);
  if (!graph.sizes().is_equal(start, 0)) {
    candidates =
        survivors(candidates, narrow(*in[1], 1, 0, start), overlaps(narrow(*in[2], 2, 0, start), block, threshold));
  }
  return {candidates, overlaps(block, block, threshold) &
                          ops::greater(diagonal_numbers(graph, kSuppressionBlock, kSuppressionBlock), 0)};
}

/// Gives whether anything has changed, and what is kept. Operands: what was kept, and what `open_block` gives.
Values settle_once(Graph&, const Operands& in) {
  const Value kept = survivors(*in[1], *in[0], *in[2]);
  return {not_equal(count_nonzero(not_equal(kept, *in[0])), 0), kept};
}

/// Gives whether a row may keep more, and what is kept. Operands: the block's number, what was kept before it, what it
/// keeps, and the most boxes of a row.
Values close_block(Graph& graph, const Operands& in) {
  const Expr start = as_sizes(*in[0]).front() * kSuppressionBlock;
  const Value kept = put_slice(*in[1], *in[2], 1, start);
  const Value so_far = count_in_rows(narrow(kept, 1, 0, start + kSuppressionBlock));
  return {not_equal(count_nonzero(less(so_far, most_kept(graph, in[3]))), 0), kept};
}

Variable suppress(Expansion& node, Variable corners, Variable candidates, Variable blocks) {
  flow::Loop over_blocks{.carried = 1};
  flow::Block& outer = over_blocks.body;
  outer.parameters = {node.add_variable(), node.add_variable()};
  const Variable block = outer.parameters[0];
  const Variable kept = outer.parameters[1];
  const Variables opened =
      node.add(outer, {block, kept, corners, node.optional_input(3)}, flow::Operation{open_block}, 2);

  flow::Loop rounds{.carried = 1};
  flow::Block& inner = rounds.body;
  inner.parameters = {node.add_variable(), node.add_variable()};
  inner.results = node.add(inner, {inner.parameters[1], opened[0], opened[1]}, flow::Operation{settle_once}, 2);
  const Variable settled = node.add(outer, {flow::kAbsent, flow::kAbsent, opened[0]}, std::move(rounds), 1).front();

  outer.results = node.add(outer, {block, kept, settled, node.optional_input(2)}, flow::Operation{close_block}, 2);
  return node.add({blocks, flow::kAbsent, candidates}, std::move(over_blocks), 1).front();
}

/// Operands: the scores, their order, which boxes are chosen, and how many.
Value list_chosen(Graph& graph, const Operands& in) {
  const Value places = argwhere(*in[2], as_sizes(*in[3]).front());
  const Value row = narrow(places, 1, 0, 1);
  const Value classes = from_size(graph, in[0]->size(1));
  return concat({row / classes, binary(Op::Rem, row, classes), expand_dims(gather_nd(*in[1], places), {1})}, 1);
}

Variables expand_suppression(Expansion& node) {
  const Variable boxes = node.input(0);
  const Variables ranked = node.add({boxes, node.input(1), node.optional_input(4)}, flow::Operation{rank_boxes}, 3);
  const Variable longest = node.optional_input(4) != flow::kAbsent ? node.read_size(ranked[2]) : ranked[2];
  const auto line = [are_centred = node.call().flag("center_point_box")](Graph& graph, const Operands& in) {
    return line_up(graph, in, are_centred);
  };
  const Variables lined = node.add({boxes, ranked[0], ranked[1], longest}, flow::Operation{line}, 3);
  // Blocks that were not reached come after enough boxes that are kept.
  const auto first_few = [](Graph& graph, const Operands& in) {
    const Value chosen =
        *in[0] & less_equal(cumulative(cast(*in[0], DType::Int64), Reducer::Sum, 1), most_kept(graph, in[1]));
    return Values{chosen, count_nonzero(chosen)};
  };
  const Variables chosen =
      node.add({suppress(node, lined[0], lined[1], lined[2]), node.optional_input(2)}, flow::Operation{first_few}, 2);
  return {node.add({node.input(1), ranked[0], chosen[0], node.read_size(chosen[1])}, list_chosen)};
}

Value import_roi_align(Call& call) {
  const Regions regions{call.input(1),
                        call.input(2),
                        call.real("spatial_scale", 1),
                        {call.integer("output_height", 1), call.integer("output_width", 1)}};
  const bool half_pixel =
      (call.opset() >= 16 || call.has("coordinate_transformation_mode")) &&
      call.choice<bool>("coordinate_transformation_mode", {{"half_pixel", true}, {"output_half_pixel", false}});
  const auto reducer = call.choice<Reducer>("mode", {{"avg", Reducer::Sum}, {"max", Reducer::Max}});
  return roi_align(call.input(0), regions, call.integer("sampling_ratio", 0), reducer, half_pixel);
}

Value import_max_roi_pool(Call& call) {
  const std::vector<i64> bins = call.integers("pooled_shape");
  if (bins.size() != 2) fail("expected 2 values in \"pooled_shape\", got {}", bins.size());
  const Values image_and_box = split(call.input(1), 1, {1, 4});
  const Value images = squeeze(cast(image_and_box[0], DType::Int64), {1});
  return roi_max_pool(call.input(0), {image_and_box[1], images, call.real("spatial_scale", 1), {bins[0], bins[1]}});
}

}  // namespace

const Operators kDetectionOperators{
    {"MaxRoiPool", 1, 2, 2, import_max_roi_pool},
    {"NonMaxSuppression", 10, 2, 5, expand_suppression},
    {"RoiAlign", 10, 3, 3, import_roi_align},
};

}  // namespace fusile::onnx
