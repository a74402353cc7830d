#include "graph/type_rules.h"

#include <algorithm>
#include <array>

#include "support/dtype.h"
#include "support/text.h"

namespace fusile {
namespace {

bool is_accepted(Accepts accepts, DType dtype) {
  switch (accepts) {
    case Accepts::Any: return true;
    case Accepts::Numbers: return dtype != DType::Bool;
    case Accepts::Floats: return is_float(part_type(dtype));
    case Accepts::Integers: return is_integer(dtype);
    case Accepts::Bits: return !is_float(dtype);
  }
  FUSILE_UNREACHABLE();
}

/// Whether `passes::split_complex` can write the node in the parts of complex operands.
bool takes_complex(const Node& node) {
  constexpr std::array kArithmetic{
      Op::Neg,  Op::Add,  Op::Sub,    Op::Mul,  Op::Div,         Op::Pow,      Op::Sqrt,   Op::Exp,  Op::Log,
      Op::Sin,  Op::Cos,  Op::Sinh,   Op::Cosh, Op::Equal,       Op::NotEqual, Op::Select, Op::Cast, Op::Copy,
      Op::Real, Op::Imag, Op::Gather, Op::Dot,  Op::Convolution, Op::SetSlice, Op::Scatter};
  if (const auto* reduction = std::get_if<Reduction>(&node.attributes)) return reduction->reducer == Reducer::Sum;
  return class_of(node.op) == OpClass::View || std::ranges::count(kArithmetic, node.op) > 0;
}

/// The rules, applied to one node.
class TypeChecker {
 public:
  TypeChecker(const Graph& graph, const Node& node) : graph_(graph), node_(node), sizes_(graph.sizes()) {}

  [[nodiscard]] Type infer() const {
    check_arity();
    for (const NodeId id : node_.operands) {
      const DType dtype = graph_[id].type.dtype;
      if (is_complex(dtype) && !takes_complex(node_)) reject("{} is not among the types that it takes", name_of(dtype));
    }
    Type type = apply_rule();
    if (!is_computable(part_type(type.dtype))) reject("computing with {} is not supported", name_of(type.dtype));
    if (class_of(node_.op) != OpClass::Elementwise) check_shape(type.shape);
    return type;
  }

 private:
  template <typename... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) const {
    fail("{}: {}", primitive(node_.op).name, fmt::format(message, std::forward<Args>(args)...));
  }

  template <typename T>
  [[nodiscard]] const T& attributes() const {
    if (!std::holds_alternative<T>(node_.attributes)) reject("the attributes are not those of this primitive");
    return node_.get<T>();
  }

  [[nodiscard]] const Type& operand(std::size_t position) const { return graph_[node_.operands[position]].type; }
  [[nodiscard]] std::string text(const Shape& shape) const { return sizes_.describe(shape); }
  [[nodiscard]] bool at_most(const Expr& a, const Expr& b) const { return sizes_.may_be_at_most(a, b); }

  void check_arity() const {
    const int arity = primitive(node_.op).arity;
    if (arity == kVariadic && node_.operands.empty() && node_.op != Op::Fold) reject("expected at least one operand");
    if (arity != kVariadic && node_.operands.size() != static_cast<std::size_t>(arity)) {
      reject("expected {} operands, got {}", arity, node_.operands.size());
    }
  }

  void check_shape(const Shape& shape) const {
    if (shape.size() > kMaxRank) reject("the rank {} is above the limit of {}", shape.size(), kMaxRank);
    i64 elements = 1;
    for (const Expr& size : shape) {
      if (size.indices() != 0) reject("a size cannot depend on an index");
      if (!at_most(0, size)) reject("the shape {} has a negative size", text(shape));
      const i64 least = std::max<i64>(size.bounds().min, 1);
      if (least > kMaxSize || __builtin_mul_overflow(elements, least, &elements)) {
        reject("the shape {} is too large", text(shape));
      }
    }
  }

  void check_dtype(Accepts accepts, DType dtype) const {
    if (!is_accepted(accepts, dtype)) reject("{} is not among the types that it takes", name_of(dtype));
  }

  void check_same_dtype(const Type& a, const Type& b) const {
    if (a.dtype != b.dtype) reject("element types differ: {} and {}", name_of(a.dtype), name_of(b.dtype));
  }

  void check_same_shape(const Type& a, const Type& b) const {
    if (!sizes_.is_equal(a.shape, b.shape)) reject("shapes differ: {} and {}", text(a.shape), text(b.shape));
  }

  void check_count(std::string_view what, std::size_t count, std::size_t expected) const {
    if (count != expected) reject("expected {} {}, got {}", expected, what, count);
  }

  void check_axes(std::span<const int> axes, int rank) const {
    for (const int axis : axes) {
      if (axis < 0 || axis >= rank) reject("axis {} is out of range for rank {}", axis, rank);
      if (std::ranges::count(axes, axis) > 1) reject("axis {} is given twice", axis);
    }
  }

  void check_axis(int axis, int rank) const { check_axes({&axis, 1}, rank); }

  [[nodiscard]] Type apply_rule() const {
    switch (node_.op) {
      case Op::Input: return input();
      case Op::Constant: return constant();
      case Op::Sizes: return size_list();
      case Op::Iota: return iota();
      case Op::Uninitialized: return node_.type;
      case Op::Parameter: return node_.type;
      case Op::Reshape: return reshape();
      case Op::Transpose: return transpose();
      case Op::Broadcast: return broadcast();
      case Op::Slice: return slice();
      case Op::Pad: return pad();
      case Op::Concat: return concat();
      case Op::SetSlice: return set_slice();
      case Op::Scatter:
      case Op::ScatterReduce: return scatter();
      case Op::Sort: return {DType::Int64, sort_keys(0).shape};
      case Op::Search: return search();
      case Op::Segment: return segment();
      case Op::Gather: return gather();
      case Op::Fft: return fft();
      case Op::Reduce: return reduce();
      case Op::WindowReduce: return window_reduce();
      case Op::Scan: return scan();
      case Op::Fold: return fold();
      case Op::FoldResult: return fold_result();
      case Op::Dot: return dot();
      case Op::GroupedDot: return grouped_dot();
      case Op::Convolution: return convolution();
      default: return elementwise();
    }
  }

  void check_no_attributes() const { static_cast<void>(attributes<std::monostate>()); }

  [[nodiscard]] Type input() const {
    if (attributes<InputPosition>().position < 0) reject("the position is negative");
    return node_.type;
  }

  [[nodiscard]] Type constant() const {
    const Array& array = attributes<Literal>().array;
    return {array.dtype(), Shape(array.shape().begin(), array.shape().end())};
  }

  [[nodiscard]] Type size_list() const {
    const std::vector<Expr>& values = attributes<SizeList>().values;
    const Shape& shape = node_.type.shape;
    if (!std::ranges::all_of(shape, &Expr::is_constant) || product(shape) != std::ssize(values)) {
      reject("{} values do not fill the shape {}", values.size(), text(shape));
    }
    return {DType::Int64, shape};
  }

  [[nodiscard]] Type iota() const {
    check_axis(attributes<Axis>().axis, node_.type.rank());
    return {DType::Int64, node_.type.shape};
  }

  [[nodiscard]] Type reshape() const {
    check_no_attributes();
    const Shape& shape = node_.type.shape;
    if (!sizes_.is_equal(product(operand(0).shape), product(shape))) {
      reject("{} and {} hold different numbers of elements", text(operand(0).shape), text(shape));
    }
    return {operand(0).dtype, shape};
  }

  [[nodiscard]] Type transpose() const {
    const std::vector<int>& axes = attributes<Permutation>().axes;
    const Type& source = operand(0);
    check_count("axes", axes.size(), source.shape.size());
    check_axes(axes, source.rank());
    Type result{source.dtype, {}};
    for (const int axis : axes) result.shape.push_back(source.shape[axis]);
    return result;
  }

  [[nodiscard]] Type broadcast() const {
    check_no_attributes();
    const Shape& from = operand(0).shape;
    const Shape& to = node_.type.shape;
    const auto fits = [&](const Expr& a, const Expr& b) { return sizes_.simplify(a) == 1 || sizes_.is_equal(a, b); };
    if (from.size() > to.size() || !std::equal(from.rbegin(), from.rend(), to.rbegin(), fits)) {
      reject("{} does not broadcast to {}", text(from), text(to));
    }
    return {operand(0).dtype, to};
  }

  /// Checks that every position of `smaller` lands inside `larger`.
  void check_placement(const Shape& smaller, const Shape& larger) const {
    const auto& [starts, steps] = attributes<Strided>();
    const std::size_t rank = operand(0).shape.size();
    check_count("sizes", (node_.op == Op::Pad ? larger : smaller).size(), rank);
    check_count("starts", starts.size(), rank);
    check_count("steps", steps.size(), rank);
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const i64 step = steps[axis];
      if (step == 0 || (step < 0 && node_.op == Op::Pad)) reject("the step of axis {} cannot be {}", axis, step);
      if (smaller[axis] == 0) continue;
      const Expr last = starts[axis] + ((smaller[axis] - 1) * step);
      const bool inside =
          at_most(0, step > 0 ? starts[axis] : last) && at_most((step > 0 ? last : starts[axis]) + 1, larger[axis]);
      if (!inside && !at_most(smaller[axis], 0)) {
        reject("{} positions from {} in steps of {} do not lie within axis {} of {}", sizes_.describe(smaller[axis]),
               sizes_.describe(starts[axis]), step, axis, text(larger));
      }
    }
  }

  [[nodiscard]] Type slice() const {
    check_placement(node_.type.shape, operand(0).shape);
    return {operand(0).dtype, node_.type.shape};
  }

  [[nodiscard]] Type pad() const {
    check_same_dtype(operand(0), operand(1));
    if (operand(1).rank() != 0) reject("the fill value must be a scalar, got the shape {}", text(operand(1).shape));
    check_placement(operand(0).shape, node_.type.shape);
    return {operand(0).dtype, node_.type.shape};
  }

  [[nodiscard]] Type concat() const {
    const int axis = attributes<Axis>().axis;
    Type result = operand(0);
    check_axis(axis, result.rank());
    for (std::size_t position = 1; position < node_.operands.size(); ++position) {
      const Type& part = operand(position);
      check_same_dtype(result, part);
      Shape expected = result.shape;
      if (part.rank() == result.rank()) expected[axis] = part.shape[axis];
      if (!sizes_.is_equal(expected, part.shape)) {
        reject("shapes may differ on axis {} only: {} and {}", axis, text(operand(0).shape), text(part.shape));
      }
      result.shape[axis] = result.shape[axis] + part.shape[axis];
    }
    return result;
  }

  [[nodiscard]] Type elementwise() const {
    check_no_attributes();
    const Primitive& facts = primitive(node_.op);
    const bool selects = node_.op == Op::Select;
    if (selects && operand(0).dtype != DType::Bool) {
      reject("the condition must be bool, got {}", name_of(operand(0).dtype));
    }
    Type result = operand(selects ? 1 : 0);
    check_dtype(facts.accepts, result.dtype);
    for (std::size_t position = 1; position < node_.operands.size(); ++position) {
      check_same_dtype(result, operand(position));
      check_same_shape(operand(0), operand(position));
    }
    if (node_.op == Op::Bitcast) {
      check_dtype(facts.accepts, node_.type.dtype);
      if (is_complex(node_.type.dtype)) reject("a complex number is made of two parts, not of bits");
      if (bits_of(node_.type.dtype) != bits_of(result.dtype)) {
        reject("{} and {} differ in width", name_of(result.dtype), name_of(node_.type.dtype));
      }
    }
    if (node_.op == Op::Cast || node_.op == Op::Bitcast) result.dtype = node_.type.dtype;
    if (node_.op == Op::Complex) {
      if (is_half(result.dtype)) reject("the parts must be float32 or float64, got {}", name_of(result.dtype));
      result.dtype = complex_type(result.dtype);
    }
    if (node_.op == Op::Real || node_.op == Op::Imag) {
      if (!is_complex(result.dtype)) reject("expected complex numbers, got {}", name_of(result.dtype));
      result.dtype = part_type(result.dtype);
    }
    if (facts.gives_bool) result.dtype = DType::Bool;
    return result;
  }

  /// Checks the index operands, and returns the shape of the elements that they select.
  [[nodiscard]] Shape selected_shape() const {
    const std::vector<int>& result_axes = attributes<GatherAxes>().result_axes;
    const Type& data = operand(0);
    check_count("axes", result_axes.size(), data.shape.size());
    if (node_.operands.size() == 1 || index_operands(node_).empty()) reject("expected at least one index tensor");
    const std::span<const NodeId> index_nodes = index_operands(node_);
    check_count("index tensors", index_nodes.size(), std::ranges::count(result_axes, GatherAxes::kIndexed));
    const Type& result = graph_[index_nodes.front()].type;
    for (const NodeId id : index_nodes) {
      const Type& indices = graph_[id].type;
      if (!is_integer(indices.dtype)) reject("indices must be integers, got {}", name_of(indices.dtype));
      check_same_shape(result, indices);
    }
    for (int axis = 0; axis < data.rank(); ++axis) {
      if (result_axes[axis] == GatherAxes::kIndexed) {
        if (!at_most(1, data.shape[axis]) && !at_most(product(result.shape), 0)) {
          reject("axis {} of {} is empty, so no index is in range", axis, text(data.shape));
        }
        continue;
      }
      check_axis(result_axes[axis], result.rank());
      if (!at_most(result.shape[result_axes[axis]], data.shape[axis])) {
        reject("axis {} of the indices {} is longer than axis {} of the data {}", result_axes[axis], text(result.shape),
               axis, text(data.shape));
      }
    }
    return result.shape;
  }

  [[nodiscard]] Type gather() const { return {operand(0).dtype, selected_shape()}; }

  [[nodiscard]] Type scatter() const {
    const Type selected = gather();
    check_same_dtype(selected, operand(1));
    check_same_shape(selected, operand(1));
    const std::optional<Reducer> reducer = attributes<GatherAxes>().reducer;
    if (reducer.has_value() != (node_.op == Op::ScatterReduce)) reject("only scatter_reduce has a reducer");
    if (reducer) check_combines_values(*reducer);
    return operand(0);
  }

  void check_combines_values(Reducer reducer) const {
    if (finds_position(reducer)) reject("{} does not apply", name_of(reducer));
    check_dtype(primitive(combiner_of(reducer)).accepts, operand(0).dtype);
  }

  [[nodiscard]] const Type& sort_keys(std::size_t position) const {
    check_no_attributes();
    const Type& keys = operand(position);
    if (keys.dtype != DType::Int32 && keys.dtype != DType::Int64) {
      reject("keys must be int32 or int64, got {}", name_of(keys.dtype));
    }
    if (keys.rank() == 0) reject("a scalar has no row of keys");
    return keys;
  }

  [[nodiscard]] Type search() const {
    const Shape& sorted = sort_keys(0).shape;
    const Shape& wanted = sort_keys(1).shape;
    check_same_dtype(operand(0), operand(1));
    if (!sizes_.is_equal(Shape(sorted.begin(), sorted.end() - 1), Shape(wanted.begin(), wanted.end() - 1))) {
      reject("shapes may differ on the last axis only: {} and {}", text(sorted), text(wanted));
    }
    return {DType::Int64, wanted};
  }

  [[nodiscard]] Type segment() const {
    const auto& [reducer, axes] = attributes<Reduction>();
    Type result = operand(0);
    check_combines_values(reducer);
    check_count("axes", axes.size(), 1);
    check_axes(axes, result.rank());
    const Type& offsets = operand(1);
    if (!is_integer(offsets.dtype) || offsets.rank() != 1 || !at_most(1, offsets.shape[0])) {
      reject("offsets must be a vector of one or more integers, got {} {}", name_of(offsets.dtype),
             text(offsets.shape));
    }
    result.shape[axes.front()] = offsets.shape[0] - 1;
    return result;
  }

  [[nodiscard]] Type set_slice() const {
    check_same_dtype(operand(0), operand(1));
    check_placement(operand(1).shape, operand(0).shape);
    return operand(0);
  }

  [[nodiscard]] Type fft() const {
    const FftKind kind = attributes<FftKind>();
    const Type& source = operand(0);
    check_count("operands", node_.operands.size(), kind == FftKind::FromReal ? 1 : 2);
    if (source.dtype != DType::Float32 && source.dtype != DType::Float64) {
      reject("expected float32 or float64, got {}", name_of(source.dtype));
    }
    check_same_dtype(source, operand(node_.operands.size() - 1));
    check_same_shape(source, operand(node_.operands.size() - 1));
    if (source.rank() == 0 || node_.type.rank() < source.rank()) reject("a scalar has no axis to transform");
    const Expr& given = source.shape.back();
    const Expr& wanted = node_.type.shape[source.rank() - 1];
    const auto is_half_of = [&](const Expr& bins, const Expr& n) { return sizes_.is_equal(bins, floor_div(n, 2) + 1); };
    const bool fits = kind == FftKind::FromReal ? is_half_of(wanted, given)
                      : kind == FftKind::ToReal ? is_half_of(given, wanted)
                                                : at_most(given, wanted) && at_most(wanted, given + 1);
    if (!fits || !at_most(1, given) || !at_most(1, wanted)) {
      reject("{} points cannot give {}", sizes_.describe(given), sizes_.describe(wanted));
    }
    Type result = source;
    result.shape.back() = wanted;
    if (kind != FftKind::ToReal) result.shape.emplace_back(2);
    return result;
  }

  [[nodiscard]] Type scan() const {
    const auto& [reducer, axes] = attributes<Reduction>();
    const Type& source = operand(0);
    if (finds_position(reducer)) reject("there is no running {}", name_of(reducer));
    check_dtype(primitive(combiner_of(reducer)).accepts, source.dtype);
    check_count("axes", axes.size(), 1);
    check_axes(axes, source.rank());
    return source;
  }

  [[nodiscard]] Type reduce() const {
    const auto& [reducer, axes] = attributes<Reduction>();
    Type result = operand(0);
    check_dtype(primitive(combiner_of(reducer)).accepts, result.dtype);
    check_axes(axes, result.rank());
    if (!std::ranges::is_sorted(axes)) reject("the axes [{}] are not ascending", join(axes));
    if (finds_position(reducer)) {
      if (axes.size() != 1) reject("{} takes one axis, got {}", name_of(reducer), axes.size());
      if (!at_most(1, result.shape[axes.front()])) reject("an empty axis has no {}", name_of(reducer));
      result.dtype = DType::Int64;
    }
    for (const int axis : axes) result.shape[axis] = 1;
    return result;
  }

  /// The number of places that a window takes along `axis` of the first operand.
  [[nodiscard]] Expr window_count(std::size_t axis, const Expr& size, i64 stride, i64 dilation) const {
    if (stride < 1 || dilation < 1 || !at_most(1, size)) {
      reject("a window's size, stride and dilation must be positive, got {}, {} and {}", sizes_.describe(size), stride,
             dilation);
    }
    const Shape& shape = operand(0).shape;
    const Expr span = ((size - 1) * dilation) + 1;
    // An axis that is only carried along, such as the batch, may be empty.
    if (span != 1 && !at_most(span, shape[axis])) {
      reject("a window that spans {} does not fit axis {} of {}", sizes_.describe(span), axis, text(shape));
    }
    return floor_div(shape[axis] - span, stride) + 1;
  }

  [[nodiscard]] Type window_reduce() const {
    const auto& window = attributes<Window>();
    Type result = operand(0);
    if (finds_position(window.reducer)) reject("{} does not apply to windows", name_of(window.reducer));
    check_dtype(primitive(combiner_of(window.reducer)).accepts, result.dtype);
    check_count("window sizes", window.sizes.size(), result.shape.size());
    check_count("strides", window.strides.size(), result.shape.size());
    check_count("dilations", window.dilations.size(), result.shape.size());
    for (std::size_t axis = 0; axis < result.shape.size(); ++axis) {
      result.shape[axis] = window_count(axis, window.sizes[axis], window.strides[axis], window.dilations[axis]);
    }
    return result;
  }

  [[nodiscard]] DType product_dtype(Multiplication multiplication) const {
    const bool widens = multiplication == Multiplication::Widening;
    const DType dtype = operand(0).dtype;
    if (widens && is_byte(dtype) && is_byte(operand(1).dtype)) return DType::Int32;
    check_same_dtype(operand(0), operand(1));
    check_dtype(primitive(node_.op).accepts, dtype);
    if (widens && !is_half(dtype)) reject("only 16-bit floats and 8-bit integers widen, got {}", name_of(dtype));
    return widens ? DType::Float32 : dtype;
  }

  void check_paired_axes(std::string_view what, std::span<const int> left, std::span<const int> right) const {
    if (left.size() != right.size()) reject("{} axes differ in number: {} and {}", what, left.size(), right.size());
    for (std::size_t pair = 0; pair < left.size(); ++pair) {
      if (!sizes_.is_equal(operand(0).shape[left[pair]], operand(1).shape[right[pair]])) {
        reject("{} dimensions differ: {} × {}", what, text(operand(0).shape), text(operand(1).shape));
      }
    }
  }

  /// The sizes of the axes that are neither batched nor contracted.
  [[nodiscard]] Shape free_sizes(const Type& factor, std::vector<int> bound, std::span<const int> contracted) const {
    bound.insert(bound.end(), contracted.begin(), contracted.end());
    check_axes(bound, factor.rank());
    Shape sizes;
    for (int axis = 0; axis < factor.rank(); ++axis) {
      if (std::ranges::count(bound, axis) == 0) sizes.push_back(factor.shape[axis]);
    }
    return sizes;
  }

  [[nodiscard]] Type dot() const {
    const auto& axes = attributes<DotAxes>();
    Type result{product_dtype(axes.multiplication), {}};
    const Shape rows = free_sizes(operand(0), axes.left_batch, axes.left_contracted);
    const Shape columns = free_sizes(operand(1), axes.right_batch, axes.right_contracted);
    check_paired_axes("batch", axes.left_batch, axes.right_batch);
    check_paired_axes("inner", axes.left_contracted, axes.right_contracted);
    for (const int axis : axes.left_batch) result.shape.push_back(operand(0).shape[axis]);
    result.shape.insert(result.shape.end(), rows.begin(), rows.end());
    result.shape.insert(result.shape.end(), columns.begin(), columns.end());
    return result;
  }

  [[nodiscard]] Type grouped_dot() const {
    const auto& axes = attributes<DotAxes>();
    const Shape& rows = operand(0).shape;
    const Shape& matrices = operand(1).shape;
    if (axes == DotAxes{{}, {}, {0}, {0}, axes.multiplication}) return grouped_outer(axes);
    if (axes != DotAxes{{}, {}, {1}, {1}, axes.multiplication})
      reject("the same axis of both operands must be contracted");
    if (rows.size() != 2 || matrices.size() != 3 || !at_most(1, matrices[0])) {
      reject("expected a matrix and a stack of one or more, got {} and {}", text(rows), text(matrices));
    }
    check_dtype(Accepts::Floats, operand(0).dtype);
    check_paired_axes("inner", axes.left_contracted, axes.right_contracted);
    const Type& ends = operand(2);
    if (!is_integer(ends.dtype) || !sizes_.is_equal(ends.shape, Shape{matrices[0]})) {
      reject("offsets must be a vector of {} integers, got {} {}", sizes_.describe(matrices[0]), name_of(ends.dtype),
             text(ends.shape));
    }
    return {product_dtype(axes.multiplication), {rows[0], matrices[2]}};
  }

  [[nodiscard]] Type grouped_outer(const DotAxes& axes) const {
    const auto& [left, right, ends] = std::tie(operand(0), operand(1), operand(2));
    if (left.rank() != 2 || right.rank() != 2)
      reject("expected two matrices, got {} and {}", text(left.shape), text(right.shape));
    check_dtype(Accepts::Floats, left.dtype);
    check_paired_axes("row", axes.left_contracted, axes.right_contracted);
    if (!is_integer(ends.dtype) || ends.rank() != 1 || !at_most(1, ends.shape[0])) {
      reject("offsets must be a vector of one or more integers, got {} {}", name_of(ends.dtype), text(ends.shape));
    }
    return {product_dtype(axes.multiplication), {ends.shape[0], left.shape[1], right.shape[1]}};
  }

  [[nodiscard]] Type convolution() const {
    const auto& [strides, dilations, groups, multiplication] = attributes<ConvolutionSteps>();
    const DType dtype = product_dtype(multiplication);
    const Shape& image = operand(0).shape;
    const Shape& weights = operand(1).shape;
    if (image.size() < 3 || image.size() != weights.size()) {
      reject("expected an input and weights of one rank, at least 3, got {} and {}", text(image), text(weights));
    }
    check_count("strides", strides.size(), image.size() - 2);
    check_count("dilations", dilations.size(), image.size() - 2);
    if (groups < 1) reject("the number of groups must be positive, got {}", groups);
    if (!sizes_.is_equal(image[1], weights[1] * groups) || !sizes_.is_equal(mod(weights[0], groups), 0)) {
      reject("the channels of the input {} and the weights {} do not fit {} groups", text(image), text(weights),
             groups);
    }
    Type result{dtype, {image[0], weights[0]}};
    for (std::size_t axis = 2; axis < image.size(); ++axis) {
      result.shape.push_back(window_count(axis, weights[axis], strides[axis - 2], dilations[axis - 2]));
    }
    return result;
  }

  [[nodiscard]] Type fold() const {
    check_count("operands", node_.operands.size(), attributes<FoldSteps>().scanned.size());
    return {DType::Bool, {}};
  }

  [[nodiscard]] Type fold_result() const {
    const Node& fold = graph_[node_.operands.front()];
    if (fold.op != Op::Fold) reject("its operand must be a fold");
    const Graph& step = *fold.get<FoldSteps>().step;
    check_same_dtype(step[step.outputs().at(attributes<FoldOutput>().position).node].type, node_.type);
    return node_.type;
  }

  const Graph& graph_;
  const Node& node_;
  SizeEnv& sizes_;
};

}  // namespace

Type infer_type(const Graph& graph, const Node& node) { return TypeChecker(graph, node).infer(); }

}  // namespace fusile
