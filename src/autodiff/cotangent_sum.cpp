#include "autodiff/cotangent_sum.h"

#include <algorithm>
#include <set>

#include "autodiff/values.h"
#include "ops/elementwise.h"

namespace fusile::autodiff {
namespace {

// Fewer padded terms are added within their reader's kernel, for less than a copy takes.
constexpr std::size_t kFewestWithGaps = 8;

/// A term that is zero but for a range of one axis.
struct Part {
  NodeId term;
  Value elements;
  int axis;
  Expr start;
  Expr end;
};

std::optional<Part> as_part(Value term) {
  const Node& node = (*term.graph)[term.id];
  if (node.op != Op::Pad || ops::uniform_number(operands_of(term)[1]) != 0) return std::nullopt;
  const auto& [starts, steps] = node.get<Strided>();
  if (!std::ranges::all_of(steps, [](i64 step) { return step == 1; })) return std::nullopt;
  const Value elements = operands_of(term)[0];
  const Shape whole = term.shape();
  Shape shape = elements.shape();
  const auto axis = static_cast<int>(std::ranges::mismatch(whole, shape).in1 - whole.begin());
  if (axis == std::ssize(whole)) return std::nullopt;
  const Expr start = term.sizes().simplify(starts[axis]);
  const Expr end = start + std::exchange(shape[axis], whole[axis]);
  return shape == whole ? std::optional(Part{term.id, elements, axis, start, end}) : std::nullopt;
}

/// Only for sorting: what is concatenated is proved not to overlap.
i64 likely_start(const Part& part) {
  constexpr i64 kAnySize = 1024;
  return substitute(part.start, [](const Atom&) { return Expr(kAnySize); }).constant_part();
}

/// Deals the parts out into as few ascending sequences as it can.
std::vector<std::vector<Part>> into_layers(const Values& terms) {
  std::vector<std::pair<i64, Part>> parts;
  for (const Value term : terms) {
    if (const std::optional<Part> part = as_part(term)) parts.emplace_back(likely_start(*part), *part);
  }
  std::ranges::stable_sort(parts, {}, &std::pair<i64, Part>::first);
  std::vector<std::vector<Part>> layers;
  for (const auto& entry : parts) {
    const Part& part = entry.second;
    const auto layer = std::ranges::find_if(layers, [&](const std::vector<Part>& earlier) {
      return earlier.back().axis == part.axis && provably_at_most(earlier.back().end, part.start);
    });
    (layer != layers.end() ? *layer : layers.emplace_back()).push_back(part);
  }
  return layers;
}

bool has_gaps(const std::vector<Part>& layer, Value whole) {
  const auto is_gap = [](const Part& a, const Part& b) { return a.end != b.start; };
  return layer.front().start != 0 || layer.back().end != whole.size(layer.back().axis) ||
         std::ranges::adjacent_find(layer, is_gap) != layer.end();
}

Value concatenated(const std::vector<Part>& layer, Value whole) {
  const int axis = layer.front().axis;
  Values pieces;
  Expr end = 0;
  const auto fill_up_to = [&](const Expr& start) {
    Shape gap = whole.shape();
    gap[axis] = start - end;
    if (gap[axis] != 0) pieces.push_back(broadcast_to(scalar_like(whole, 0), gap));
  };
  for (const Part& part : layer) {
    fill_up_to(part.start);
    pieces.push_back(part.elements);
    end = part.end;
  }
  fill_up_to(whole.size(axis));
  return concat(pieces, axis);
}

}  // namespace

Value sum_cotangents(const Values& terms) {
  if (terms.size() == 1) return terms.front();
  Values summands;
  std::multiset<NodeId> joined;
  for (const std::vector<Part>& layer : into_layers(terms)) {
    const bool is_split = layer.size() == terms.size() && !has_gaps(layer, terms.front());
    if (!is_split && layer.size() < kFewestWithGaps) continue;
    summands.push_back(concatenated(layer, terms.front()));
    for (const Part& part : layer) joined.insert(part.term);
  }
  for (const Value term : terms) {
    if (!joined.extract(term.id)) summands.push_back(term);
  }
  return ops::combine(Op::Add, summands);
}

}  // namespace fusile::autodiff
