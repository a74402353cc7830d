// The table of operators, as functions on tensors. A call packs its arguments into an operation, and that operation's
// rule unpacks them for the definition.
#include <algorithm>

#include "frontend/operators/definitions.h"
#include "frontend/tensor/arguments.h"
#include "frontend/tensor/function.h"
#include "frontend/tensor/promotion.h"

namespace fusile {
namespace {

/// The type to which a row's inputs are converted.
enum class Promotion : std::uint8_t {
  None,
  /// NumPy's, for all of them together.
  Common,
  /// From that, integers go to the least float that holds them.
  Inexact,
  /// They go to 64 bits.
  Counting,
  /// They go to float64.
  Averaging,
  /// A number of the host language goes to float32.
  Single,
};

/// A row's role: `lazy::Role`'s first three, and two with more to them.
enum class RowRole : std::uint8_t {
  Plain,
  Elementwise,
  Tiled,
  /// Elementwise, and numbers of the host language give such a number.
  Arithmetic,
  /// A reduction that has no value over an empty axis.
  Extreme,
};

class Packer {
 public:
  Packer(std::string_view name, Promotion promotion, RowRole role) : promotion_(promotion), role_(role) {
    operation_.name = name;
    if (role == RowRole::Elementwise || role == RowRole::Arithmetic) operation_.role = lazy::Role::Elementwise;
    if (role == RowRole::Tiled) operation_.role = lazy::Role::Tiled;
  }

  /// Names the parameter whose argument is added next.
  Packer& operator[](std::string_view parameter) {
    parameter_ = parameter;
    return *this;
  }

  /// The inputs of a row are neighbours.
  void add(kinds::Input /*kind*/, const Tensor& x) {
    if (input_count_++ == 0) first_input_ = operands_.size();
    operands_.push_back(x);
  }
  void add(kinds::Inputs /*kind*/, const Tensors& list) {
    put(list.size());
    for (const Tensor& x : list) add(kinds::Input{}, x);
  }
  void add(kinds::Term /*kind*/, const Tensor& x) { add(kinds::Input{}, x); }
  void add(kinds::AsIs /*kind*/, const Tensor& x) { operands_.push_back(x); }
  void add(kinds::MaybeAsIs /*kind*/, const std::optional<Tensor>& x) { add_maybe(kinds::AsIs{}, x); }

  void add(kinds::Number /*kind*/, double x) {
    operands_.push_back(lazy::convert(x, arithmetic_type(promoted_type())));
  }
  void add(kinds::MaybeNumber /*kind*/, std::optional<double> x) { add_maybe(kinds::Number{}, x); }
  void add(kinds::Positive /*kind*/, double x) {
    add(kinds::Number{}, ops::checked_positive(x, operation_.name, parameter_));
  }
  void add(kinds::Count /*kind*/, double x) {
    operands_.push_back(lazy::convert(x, arithmetic_type(part_type(promoted_type()))));
  }
  void add(kinds::Offset /*kind*/, i64 x) { operands_.push_back(lazy::convert(x, DType::Int64)); }
  void add(kinds::Rate /*kind*/, double rate) {
    const double factor = ops::dropout_factor(rate, operation_.name);
    put(rate != 0);
    if (rate == 0) return;
    operands_.push_back(lazy::convert(rate, DType::Float32));
    add(kinds::Number{}, factor);
  }

  /// A negative one is an attribute, for the definition to refuse.
  void add(kinds::Extent /*kind*/, i64 size) {
    put(std::min<i64>(size, 0));
    if (size >= 0) operation_.sizes.push_back(size);
  }
  void add(kinds::MaybeExtent /*kind*/, std::optional<i64> size) {
    add(kinds::Dimensions{}, size ? Extents{*size} : Extents());
  }
  void add(kinds::Dimensions /*kind*/, const Extents& shape) {
    put(shape.size());
    operation_.sizes = lazy::joined(std::move(operation_.sizes), lazy::as_extents(shape, operation_.name));
  }

  template <typename T>
  void add(kinds::Attribute<T> /*kind*/, const std::remove_cvref_t<T>& x) {
    put(x);
  }
  void add(kinds::MaybeAxis /*kind*/, std::optional<i64> axis) {
    put(axis);
    // It then reshapes.
    if (!axis) operation_.role = lazy::Role::Tiled;
  }
  void add(kinds::PoolingKind /*kind*/, Pooling kind) {
    put(kind);
    if (kind == Pooling::Mean || kind == Pooling::MeanWithPadding) promotion_ = Promotion::Inexact;
  }
  void add(kinds::SomeAxes /*kind*/, const AxisSet& set) { put(set.axes); }
  void add(kinds::Window /*kind*/, const Extents& window) { put(window); }
  void add(kinds::Slide /*kind*/, const Sliding& sliding) {
    put(sliding.strides);
    put(sliding.padding.size());
    for (const Padding& padding : sliding.padding) {
      for (const Size& size : {padding.low, padding.high, Size(padding.interior)}) {
        if (!size.as_constant()) fail("{}: padding cannot be the named size {}", operation_.name, to_string(size));
        put(*size.as_constant());
      }
    }
    put(sliding.dilations);
  }

  Tensor enqueue(lazy::Rule rule) {
    const auto is_weak = [](const Tensor& x) { return x.impl()->is_weak; };
    const bool stays_weak = role_ == RowRole::Arithmetic && std::ranges::all_of(operands_, is_weak);
    const std::optional<Tensor> first = operands_.empty() ? std::nullopt : std::optional(operands_.front());
    const bool is_promoted = promotion_ == Promotion::Single ? is_weak(inputs()[0]) : promotion_ != Promotion::None;
    if (is_promoted) {
      const DType dtype = promoted_type();
      for (Tensor& input : inputs()) input = lazy::convert(input, dtype);
    }
    operation_.rule = rule;
    const std::shared_ptr<const lazy::Operation> operation = lazy::complete(std::move(operation_), operands_);
    if (operation->is_identity) return stays_weak ? *first : operands_[0];
    if (role_ == RowRole::Extreme && first->size() == 0 && operation->results[0].bytes() != 0) {
      fail("{}: an empty axis has no extreme", operation->name);
    }
    return lazy::enqueue_single(operation, std::move(operands_), stays_weak);
  }

 private:
  std::span<Tensor> inputs() { return std::span(operands_).subspan(first_input_, input_count_); }

  DType promoted_type() {
    const DType common = lazy::common_type(inputs());
    switch (promotion_) {
      case Promotion::Inexact: return lazy::inexact_type(common);
      case Promotion::Counting: return lazy::counting_type(common);
      case Promotion::Averaging: return is_float(part_type(common)) ? common : DType::Float64;
      case Promotion::Single: return DType::Float32;
      default: return common;
    }
  }

  void add_maybe(auto kind, const auto& x) {
    put(x.has_value());
    if (x) add(kind, *x);
  }

  template <typename T>
  void put(const T& x) {
    if constexpr (std::is_scalar_v<T>) {
      // One allocation serves the attributes of most operators.
      if (operation_.fixed.empty()) operation_.fixed.reserve(8);
      operation_.fixed.push_back(static_cast<i64>(x));
    } else if constexpr (std::ranges::range<T>) {
      put(x.size());
      for (const auto item : x) put(item);
    } else if constexpr (std::is_same_v<T, AxisPairs>) {
      put(x.first);
      put(x.second);
    } else {
      put(x.has_value());
      if (x) put(*x);
    }
  }

  lazy::Operation operation_;
  Tensors operands_;
  std::size_t first_input_ = 0;
  std::size_t input_count_ = 0;
  Promotion promotion_;
  RowRole role_;
  std::string_view parameter_;
};

/// Reads what a `Packer` wrote, in the same order.
class Unpacker {
 public:
  explicit Unpacker(const lazy::RuleCall& call) : call_(call) {}

  /// Most kinds of operand and of number are one operand.
  ops::Value operator()(auto /*kind*/) { return call_[operand_++]; }
  lazy::Values operator()(kinds::Inputs /*kind*/) {
    const auto count = take<std::size_t>();
    return lazy::part_of(call_.operands, std::exchange(operand_, operand_ + count), count);
  }
  std::optional<ops::Value> operator()(kinds::MaybeAsIs /*kind*/) {
    return take<bool>() ? std::optional(call_[operand_++]) : std::nullopt;
  }
  std::optional<ops::Operand> operator()(kinds::MaybeNumber /*kind*/) { return (*this)(kinds::MaybeAsIs{}); }
  std::optional<ops::Odds> operator()(kinds::Rate /*kind*/) {
    if (!take<bool>()) return std::nullopt;
    operand_ += 2;
    return ops::Odds{call_[operand_ - 2], call_[operand_ - 1]};
  }

  Expr operator()(kinds::Extent /*kind*/) {
    const auto negative = take<i64>();
    return negative < 0 ? negative : call_.sizes[size_++];
  }
  std::optional<Expr> operator()(kinds::MaybeExtent /*kind*/) {
    return take<bool>() ? std::optional(call_.sizes[size_++]) : std::nullopt;
  }
  Shape operator()(kinds::Dimensions /*kind*/) {
    Shape shape(take<std::size_t>());
    for (Expr& size : shape) size = call_.sizes[size_++];
    return shape;
  }

  template <typename T>
  auto operator()(kinds::Attribute<T> /*kind*/) {
    return take<std::remove_cvref_t<T>>();
  }
  std::string operator()(kinds::Text /*kind*/) { return take<std::string>(); }
  std::optional<Axes> operator()(kinds::SomeAxes /*kind*/) { return take<std::optional<Axes>>(); }
  Shape operator()(kinds::Window /*kind*/) {
    const auto window = take<Extents>();
    return {window.begin(), window.end()};
  }
  ops::Strides operator()(kinds::Slide /*kind*/) {
    ops::Strides sliding{take<Extents>(), std::vector<ops::Padding>(take<std::size_t>())};
    for (ops::Padding& padding : sliding.padding) padding = {take<i64>(), take<i64>(), take<i64>()};
    sliding.dilations = take<Extents>();
    return sliding;
  }

 private:
  template <typename T>
  T take() {
    if constexpr (std::is_scalar_v<T>) {
      return static_cast<T>(call_.integer(fixed_++));
    } else if constexpr (std::ranges::range<T>) {
      T list(take<std::size_t>(), 0);
      for (auto& item : list) item = take<typename T::value_type>();
      return list;
    } else if constexpr (std::is_same_v<T, AxisPairs>) {
      return {take<Axes>(), take<Axes>()};
    } else {
      return take<bool>() ? T(take<typename T::value_type>()) : T();
    }
  }

  const lazy::RuleCall& call_;
  std::size_t operand_ = 0;
  std::size_t fixed_ = 0;
  std::size_t size_ = 0;
};

}  // namespace

#define FUSILE_TENSOR_PARAMETER(kind, name, ...) kinds::kind::OnTensors name
#define FUSILE_PACK(kind, name, ...) packer[#name].add(kinds::kind(), name)
#define FUSILE_UNPACK(kind, ...) unpack(kinds::kind())
#define FUSILE_GRAPH_OPERATOR(...)
#define FUSILE_OPERATOR(name, promotion, role, ...)                                           \
  Tensor name(FUSILE_EACH(FUSILE_TENSOR_PARAMETER, __VA_ARGS__)) {                            \
    Packer packer(#name, Promotion::promotion, RowRole::role);                                \
    FUSILE_EACH(FUSILE_PACK, __VA_ARGS__);                                                    \
    return packer.enqueue([](const lazy::RuleCall& call) {                                    \
      Unpacker unpack(call);                                                                  \
      return ops::Defined{ops::define_##name, FUSILE_EACH(FUSILE_UNPACK, __VA_ARGS__)}.value; \
    });                                                                                       \
  }
#include "fusile/operators.def"

}  // namespace fusile
