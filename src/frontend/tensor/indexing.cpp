// NumPy's indexing, for reading and for writing: a slice of each axis, and then a gather from that.
#include <algorithm>

#include "frontend/kinds.h"
#include "frontend/tensor/arguments.h"
#include "frontend/tensor/function.h"
#include "frontend/tensor/promotion.h"
#include "ops/ops.h"
#include "support/text.h"

namespace fusile {
namespace {

using lazy::RuleCall;

/// What becomes of an axis. In an operation each has a step beside it, and then comes the place of the indices' axes.
enum class Use : std::uint8_t {
  Whole,
  Slice,   ///< Its sizes are a start and a length.
  Single,  ///< Its size is a position.
  Indexed,
  New,
};

/// Resolves subscripts against a shape.
class Subscripts {
 public:
  Subscripts(const Tensor& x, const std::vector<Subscript>& subscripts) : shape_(x.shape()) {
    const i64 unnamed = count_unnamed(subscripts);
    for (const Subscript& subscript : subscripts) {
      const bool is_advanced = std::holds_alternative<Tensor>(subscript) || std::holds_alternative<i64>(subscript);
      // The indices' axes stand where the indices did if those are neighbours, and else first.
      if (is_advanced && !was_advanced_) place_ = place_ ? 0 : result_axes_;
      was_advanced_ = is_advanced;
      if (std::holds_alternative<Ellipsis>(subscript)) keep(unnamed);
      std::visit([&](const auto& item) { add(item); }, subscript);
    }
    keep(std::ssize(shape_) - axis_);
    operation.fixed.push_back(place_.value_or(0));
  }

  lazy::Operation operation;
  Tensors indices;

 private:
  [[nodiscard]] i64 count_unnamed(const std::vector<Subscript>& subscripts) const {
    i64 unnamed = std::ssize(shape_);
    int ellipses = 0;
    for (const Subscript& subscript : subscripts) {
      ellipses += std::holds_alternative<Ellipsis>(subscript) ? 1 : 0;
      const auto* tensor = std::get_if<Tensor>(&subscript);
      if (tensor != nullptr && tensor->dtype() == DType::Bool) {
        unnamed -= tensor->ndim();
      } else if (!std::holds_alternative<Ellipsis>(subscript) && !std::holds_alternative<NewAxis>(subscript)) {
        --unnamed;
      }
    }
    if (ellipses > 1) fail("an index can have only one ellipsis");
    if (unnamed < 0) fail("too many indices for {}", shape_text(shape_));
    return unnamed;
  }

  void use(Use use, i64 step = 1) {
    operation.fixed.insert(operation.fixed.end(), {static_cast<i64>(use), step});
    axis_ += use == Use::New ? 0 : 1;
    result_axes_ += use == Use::Single || use == Use::Indexed ? 0 : 1;
  }

  void keep(i64 count) {
    for (i64 i = 0; i < count; ++i) use(Use::Whole);
  }

  void add(Ellipsis /*unused*/) {}
  void add(NewAxis /*unused*/) { use(Use::New); }

  void add(i64 index) {
    const i64 size = shape_[axis_];
    if (index < -size || index >= size)
      fail("index {} is out of range for axis {} of {}", index, axis_, shape_text(shape_));
    add_start(index < 0 ? index + size : index);
    use(Use::Single);
  }

  void add(const Range& range) {
    if (range.step == 0) fail("a slice's step cannot be 0");
    if (!range.start && !range.stop && range.step == 1) {
      keep(1);
      return;
    }
    const i64 size = shape_[axis_];
    const i64 lowest = range.step > 0 ? 0 : -1;
    const auto resolve = [&](std::optional<i64> bound, bool is_upper) {
      if (!bound) return is_upper ? size + lowest : lowest;
      return std::clamp(*bound < 0 ? *bound + size : *bound, lowest, size + lowest);
    };
    const i64 start = resolve(range.start, range.step < 0);
    const i64 length = lazy::count_steps(start, resolve(range.stop, range.step > 0), range.step);
    add_start(length == 0 ? 0 : start);
    operation.sizes.push_back(length);
    use(Use::Slice, length > 1 ? range.step : 1);
  }

  void add_start(i64 start) {
    if (operation.sizes.empty()) operation.role = axis_ == 0 ? lazy::Role::Batch : lazy::Role::Plain;
    operation.sizes.push_back(lazy::as_position(start));
  }

  void add(const Tensor& tensor) {
    if (tensor.dtype() == DType::Bool) {
      add_mask(tensor);
      return;
    }
    indices.push_back(tensor);
    use(Use::Indexed);
  }

  void add_mask(const Tensor& mask) {
    const Extents& shape = mask.shape();
    if (shape.empty() || !std::ranges::equal(shape, std::span(shape_).subspan(axis_, shape.size()))) {
      fail("a mask of shape {} does not fit {} at axis {}", shape_text(shape), shape_text(shape_), axis_);
    }
    const Array array = to_host(mask.array());
    const std::span truths(static_cast<const std::uint8_t*>(array.data()), array.size());
    const i64 count = array.size() - std::ranges::count(truths, 0);
    i64 stride = array.size();
    for (const i64 size : shape) {
      stride /= std::max<i64>(size, 1);
      const Array coordinates(DType::Int64, {count});
      auto* next = static_cast<i64*>(coordinates.data());
      for (i64 i = 0; i < array.size(); ++i) {
        if (truths[i] != 0) *next++ = i / stride % size;
      }
      add(lazy::data(coordinates, std::nullopt));
    }
  }

  const Extents& shape_;
  i64 axis_ = 0;
  i64 result_axes_ = 0;
  std::optional<i64> place_;
  bool was_advanced_ = false;
};

/// The subscripts of an operation, in a graph.
struct Region {
  /// The indices are the last operands.
  explicit Region(const RuleCall& in) {
    const std::vector<i64>& fixed = in.operation.fixed;
    const Expr* size = in.sizes.data();
    for (std::size_t i = 0; i + 2 < fixed.size(); i += 2) {
      const auto use = static_cast<Use>(fixed[i]);
      const bool has_start = use == Use::Slice || use == Use::Single;
      if (use != Use::New) {
        placement.starts.push_back(has_start ? *size++ : 0);
        placement.steps.push_back(fixed[i + 1]);
        sliced.push_back(use == Use::Slice ? *size++ : use == Use::Single ? 1 : in[0].size(std::ssize(sliced)));
      }
      if (use == Use::Single) continue;
      viewed.push_back(use == Use::New ? 1 : sliced.back());
      selection.axes.result_axes.push_back(use == Use::Indexed ? GatherAxes::kIndexed : 0);
    }
    const auto count = std::ranges::count(selection.axes.result_axes, GatherAxes::kIndexed);
    selection.indices = lazy::part_of(in.operands, in.operands.size() - count);
    place_indices(in.graph.sizes(), fixed[(fixed.size() - 1) / 2 * 2]);
  }

  [[nodiscard]] ops::Value view_of(ops::Value x) const {
    return reshape(
        ops::emit(*x.graph, {.op = Op::Slice, .operands = {x.id}, .attributes = placement, .type = {.shape = sliced}}),
        viewed);
  }

  Strided placement;
  /// The shape of the slice, and that without its single positions and with the new axes.
  Shape sliced;
  Shape viewed;
  ops::Selection selection;

 private:
  void place_indices(SizeEnv& sizes, i64 place) {
    Shape common;
    for (const ops::Value index : selection.indices) common = ops::broadcast_shapes(sizes, common, index.shape());
    for (std::size_t axis = 0; axis < viewed.size(); ++axis) {
      int& followed = selection.axes.result_axes[axis];
      if (followed == GatherAxes::kIndexed) continue;
      const i64 kept = std::ssize(selection.shape);
      followed = static_cast<int>(kept < place ? kept : kept + std::ssize(common));
      selection.shape.push_back(viewed[axis]);
    }
    selection.shape.insert(selection.shape.begin() + place, common.begin(), common.end());
    for (ops::Value& index : selection.indices) {
      index = align_at(broadcast_to(index, common), static_cast<int>(place), static_cast<int>(selection.shape.size()));
    }
  }
};

ops::Value trace_select(const RuleCall& in) {
  const Region region(in);
  const ops::Value view = region.view_of(in[0]);
  return region.selection.indices.empty() ? view : ops::emit_indexed(Op::Gather, {view}, region.selection);
}

ops::Value trace_scatter(const RuleCall& in) {
  const Region region(in);
  const std::optional<Reducer> reducer = reducer_of(static_cast<Combining>(in.operation.fixed.back()));
  const ops::Value view = region.view_of(in[0]);
  const ops::Value updates = broadcast_to(in[1], region.selection.shape);
  ops::Value part = updates;
  if (!region.selection.indices.empty()) {
    // Even a view that only spells a size anew would keep the update from taking over a loop's state.
    if (in.sizes.empty() && std::ssize(region.viewed) == in[0].rank())
      return ops::scatter(in[0], region.selection, updates, reducer);
    part = ops::scatter(view, region.selection, updates, reducer);
  } else if (reducer) {
    part = binary(combiner_of(*reducer), view, updates);
  }
  part = reshape(part, region.sliced);
  if (in.sizes.empty()) return part;
  return ops::emit(in.graph, {.op = Op::SetSlice, .operands = {in[0].id, part.id}, .attributes = region.placement});
}

}  // namespace

Tensor select(const Tensor& x, const std::vector<Subscript>& subscripts) {
  Subscripts resolved(x, subscripts);
  resolved.operation.name = "select";
  resolved.indices.insert(resolved.indices.begin(), x);
  return lazy::enqueue(std::move(resolved.operation), std::move(resolved.indices), trace_select);
}

Tensor scatter(const Tensor& x, const std::vector<Subscript>& subscripts, const Tensor& updates, Combining combining) {
  const Tensor values = lazy::as_fill(updates, x.dtype());
  const auto* mask = subscripts.size() == 1 ? std::get_if<Tensor>(subscripts.data()) : nullptr;
  // This needs no count of the elements, so it also works where the mask cannot be read.
  if (mask != nullptr && mask->dtype() == DType::Bool && mask->shape() == x.shape() && values.ndim() == 0) {
    return where(*mask, scatter(x, {}, values, combining), x);
  }
  Subscripts resolved(x, subscripts);
  resolved.operation.name = "scatter";
  resolved.operation.role = lazy::Role::Update;
  resolved.operation.fixed.push_back(static_cast<i64>(combining));
  return lazy::enqueue(std::move(resolved.operation), lazy::joined({x, values}, resolved.indices), trace_scatter);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, i64 axis) {
  return lazy::enqueue({.name = "take_along_axis", .fixed = {axis}}, {x, indices}, [](const RuleCall& in) {
    if (in[0].rank() != in[1].rank()) return take_along_axis(in[0], in[1], in.integer(0));
    // The other axes broadcast.
    const int along = ops::normalize_axis(in.integer(0), in[0].rank());
    Shape of_data = in[0].shape();
    of_data[along] = 1;
    const Shape of_indices = ops::broadcast_shapes(in.graph.sizes(), of_data, in[1].shape());
    of_data = of_indices;
    of_data[along] = in[0].size(along);
    return take_along_axis(broadcast_to(in[0], of_data), broadcast_to(in[1], of_indices), along);
  });
}

}  // namespace fusile
