// The table of operators, as functions on values, and C++'s own operators on them.
#include "frontend/builder/graph_builder.h"
#include "frontend/operators/definitions.h"

namespace fusile {
namespace {

/// Nodes and errors go by the operator's name, but for those that are one primitive of another name.
std::string_view node_name(std::string_view name) {
  if (name == "minimum" || name == "maximum") return name.substr(0, 3);
  return name == "prod" ? "product" : name;
}

/// What a call's operands say together: whose graph it is, and which type its numbers take.
struct Anchor {
  void note(kinds::AsIs /*kind*/, const Value& x) { builder = builder ? builder : BuilderCall::builder_of(x); }
  void note(kinds::Input /*kind*/, const Value& x) {
    note(kinds::AsIs{}, x);
    if (typed == nullptr) typed = &x;
  }
  void note(kinds::Inputs /*kind*/, const std::vector<Value>& list) {
    // The definition refuses an empty list, and needs no graph for that.
    if (list.empty()) builder = std::make_shared<GraphBuilder::Impl>();
    if (!list.empty()) note(kinds::Input{}, list.front());
  }
  void note(kinds::Term /*kind*/, const Operand& x) {
    if (const Value* value = BuilderCall::value_in(x)) note(kinds::Input{}, *value);
  }
  void note(auto /*kind*/, const auto& /*attribute*/) {}

  std::shared_ptr<GraphBuilder::Impl> builder;
  const Value* typed = nullptr;
};

/// An argument, with its kind and the name of its parameter.
template <typename Kind>
struct Argument {
  Kind::OnValues value;
  std::string_view parameter;
};

/// Turns each kind of argument into what a definition takes.
struct Lowering {
  template <typename Kind>
  auto operator()(Argument<Kind> x) const {
    return in(x.value);
  }
  template <typename T>
  T operator()(Argument<kinds::Attribute<T>> x) const {
    return x.value;
  }
  ops::Value operator()(Argument<kinds::Term> x) const { return in(x.value, dtype()); }
  std::optional<ops::Value> operator()(Argument<kinds::MaybeTerm> x) const {
    return x.value ? std::optional(in(*x.value, dtype())) : std::nullopt;
  }
  ops::Operand operator()(Argument<kinds::Number> x) const { return x.value; }
  std::optional<ops::Operand> operator()(Argument<kinds::MaybeNumber> x) const { return x.value; }
  ops::Operand operator()(Argument<kinds::Count> x) const { return x.value; }
  ops::Operand operator()(Argument<kinds::Positive> x) const {
    return ops::checked_positive(x.value, name, x.parameter);
  }
  ops::Value operator()(Argument<kinds::Offset> x) const { return in(x.value, DType::Int64); }
  std::optional<ops::Odds> operator()(Argument<kinds::Rate> x) const {
    const double factor = ops::dropout_factor(x.value, name);
    if (x.value == 0) return std::nullopt;
    return ops::Odds{in(x.value, DType::Float32), in(factor, arithmetic_type(dtype()))};
  }
  std::optional<Axes> operator()(Argument<kinds::SomeAxes> x) const { return x.value.axes; }
  std::vector<ops::Padding> operator()(Argument<kinds::Paddings> x) const {
    std::vector<ops::Padding> amounts;
    amounts.reserve(x.value.size());
    for (const Padding& amount : x.value) amounts.push_back({in(amount.low), in(amount.high), amount.interior});
    return amounts;
  }
  ops::Strides operator()(Argument<kinds::Slide> x) const {
    return {x.value.strides, (*this)(Argument<kinds::Paddings>{x.value.padding}), x.value.dilations};
  }

  [[nodiscard]] DType dtype() const { return BuilderCall::require_value(anchor.typed).dtype(); }

  std::string_view name;
  const BuilderCall& in;
  const Anchor& anchor;
};

template <typename Definition, typename... Kinds>
Value build(std::string_view name, Definition* define, Argument<Kinds>... arguments) {
  Anchor anchor;
  (anchor.note(Kinds{}, arguments.value), ...);
  if (!anchor.builder) BuilderCall::require_value(anchor.typed);
  return BuilderCall::run(node_name(name), anchor.builder, [&](const BuilderCall& in) {
    const Lowering lower{name, in, anchor};
    return ops::Defined{define, lower(arguments)...}.value;
  });
}

template <Op kOp>
Value build_unary(const Value& x) {
  return build(primitive(kOp).name, +[](ops::Value v) { return ops::unary(kOp, v); }, Argument<kinds::Input>{x});
}

template <Op kOp>
Value build_binary(const Operand& a, const Operand& b) {
  const auto define = +[](ops::Value left, ops::Value right) { return ops::binary(kOp, left, right); };
  return build(primitive(kOp).name, define, Argument<kinds::Term>{a}, Argument<kinds::Term>{b});
}

}  // namespace

#define FUSILE_VALUE_PARAMETER(kind, name, ...) kinds::kind::OnValues name
#define FUSILE_VALUE_ARGUMENT(kind, name, ...) (Argument<kinds::kind>{name, #name})
#define FUSILE_GRAPH_OPERATOR(name, ...)                                                      \
  Value name(FUSILE_EACH(FUSILE_VALUE_PARAMETER, __VA_ARGS__)) {                              \
    return build(#name, ops::define_##name, FUSILE_EACH(FUSILE_VALUE_ARGUMENT, __VA_ARGS__)); \
  }
#define FUSILE_OPERATOR(name, promotion, role, ...) FUSILE_GRAPH_OPERATOR(name, __VA_ARGS__)
#include "fusile/operators.def"

Value operator-(const Value& x) { return build_unary<Op::Neg>(x); }
Value operator~(const Value& x) { return build_unary<Op::Not>(x); }
Value operator+(const Operand& a, const Operand& b) { return build_binary<Op::Add>(a, b); }
Value operator-(const Operand& a, const Operand& b) { return build_binary<Op::Sub>(a, b); }
Value operator*(const Operand& a, const Operand& b) { return build_binary<Op::Mul>(a, b); }
Value operator/(const Operand& a, const Operand& b) { return build_binary<Op::Div>(a, b); }
Value operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
Value operator&(const Operand& a, const Operand& b) { return build_binary<Op::And>(a, b); }
Value operator|(const Operand& a, const Operand& b) { return build_binary<Op::Or>(a, b); }
Value operator^(const Operand& a, const Operand& b) { return build_binary<Op::Xor>(a, b); }
Value operator<<(const Operand& a, const Operand& b) { return build_binary<Op::ShiftLeft>(a, b); }
Value operator>>(const Operand& a, const Operand& b) { return build_binary<Op::ShiftRight>(a, b); }
Value operator==(const Operand& a, const Operand& b) { return build_binary<Op::Equal>(a, b); }
Value operator!=(const Operand& a, const Operand& b) { return build_binary<Op::NotEqual>(a, b); }
Value operator<(const Operand& a, const Operand& b) { return build_binary<Op::Less>(a, b); }
Value operator<=(const Operand& a, const Operand& b) { return build_binary<Op::LessEqual>(a, b); }
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
Value pow(const Operand& a, const Operand& b) { return build_binary<Op::Pow>(a, b); }

std::vector<Value> attention_parts(const Value& queries, const Value& keys, const Value& values,
                                   const std::optional<Value>& mask, bool causal, std::optional<double> scale,
                                   double dropout, const std::optional<Value>& key) {
  const Anchor anchor{.builder = BuilderCall::builder_of(queries), .typed = &queries};
  ops::AttentionParts parts;
  const Value output = BuilderCall::run("attention", queries, [&](const BuilderCall& in) {
    const Lowering lower{"attention", in, anchor};
    parts =
        ops::attention_in_parts(in(queries), in(keys), in(values), lower(Argument<kinds::MaybeAsIs>{mask}), causal,
                                scale, lower(Argument<kinds::Rate>{dropout}), lower(Argument<kinds::MaybeAsIs>{key}));
    return parts.output;
  });
  const auto wrap = [&](ops::Value part) { return BuilderCall::wrap(anchor.builder, part.id); };
  return {output, wrap(parts.row_max), wrap(parts.row_sum), wrap(parts.product)};
}

Value slice(const Value& x, i64 axis, const std::optional<Size>& start, const std::optional<Size>& stop, i64 step) {
  // Bounds beyond any size clamp to the ends.
  const i64 far_end = step > 0 ? kMaxSize + 1 : -kMaxSize - 1;
  return BuilderCall::run("slice", x, [&](const BuilderCall& in) {
    return ops::slice(in(x), axis, in(start.value_or(-far_end)), in(stop.value_or(far_end)), step);
  });
}

}  // namespace fusile
