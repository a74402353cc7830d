#include "report/description.h"

#include <algorithm>
#include <climits>
#include <map>

#include "nest/softmax.h"
#include "nest/term_tests.h"
#include "support/text.h"

namespace fusile {
namespace {

// The cubic of GELU's approximation takes five operations, and may be cast twice.
constexpr int kDeepestPolynomial = 7;

/// What a nest does not show: it has the same terms for a product and a convolution, and for a pool and a reduction.
struct LoopNames {
  std::string_view product;
  std::string_view window;
};

/// Names the terms of a nest that the field has a word for.
class StepNamer {
 public:
  StepNamer(const Nest& nest, const LoopNames& loops, const PlanningContext& context)
      : nest_(nest), loops_(loops), context_(context), names_(nest.terms.size()) {}

  std::vector<std::string_view> names() && {
    for (TermId id = 0; id < std::ssize(names_); ++id) names_[id] = step_at(id);
    const std::string_view other = has_named_reduction_ || !loops_.window.empty() ? loops_.window : "reduction";
    for (TermId id = 0; id < std::ssize(names_); ++id) {
      if (term(id).kind == TermKind::Reduce && names_[id].empty()) names_[id] = other;
    }
    return std::move(names_);
  }

 private:
  [[nodiscard]] const Term& term(TermId id) const { return nest_.terms[id]; }

  /// The term behind casts and, if `or_affine`, behind shifts and scalings by single numbers.
  [[nodiscard]] TermId core(TermId id, bool or_affine = true) const {
    while (term(id).kind == TermKind::Apply) {
      const Op op = term(id).op;
      const std::vector<TermId>& in = term(id).operands;
      const auto is_number = [&](int side) { return term(in[side]).free == 0 && !term(in[side]).is_loop(); };
      const bool commutes = op == Op::Add || op == Op::Mul;
      if (op == Op::Cast || (or_affine && (op == Op::Neg || ((commutes || op == Op::Div) && is_number(1))))) {
        id = in[0];
      } else if (or_affine && commutes && is_number(0)) {
        id = in[1];
      } else {
        break;
      }
    }
    return id;
  }

  [[nodiscard]] bool reduces(TermId id, Reducer reducer) const {
    return term(id).kind == TermKind::Reduce && term(id).reducer == reducer;
  }

  /// Whether it is a value less a reduction.
  [[nodiscard]] bool is_shifted_by(TermId id, Reducer reducer) const {
    const Term& difference = term(core(id));
    return applies(difference, Op::Sub) && reduces(core(difference.operands[1]), reducer);
  }

  /// Of `id` as a polynomial in `x`; negative if it is none.
  [[nodiscard]] int degree(TermId id, TermId x, int depth = kDeepestPolynomial) const {
    id = core(id);
    if (id == x) return 1;
    const Term& step = term(id);
    if (depth == 0 || !(applies(step, Op::Add) || applies(step, Op::Mul) || applies(step, Op::Pow))) return -1;
    const int left = degree(step.operands[0], x, depth - 1);
    if (step.op == Op::Pow) return number_in(term(step.operands[1])) == 3 ? 3 * left : -1;
    const int right = degree(step.operands[1], x, depth - 1);
    if (left < 0 || right < 0) return -1;
    return step.op == Op::Mul ? left + right : std::max(left, right);
  }

  /// The exponential in 1 + exp(…).
  [[nodiscard]] TermId exponential_in(TermId sum) const {
    return applies(term(sum), Op::Add) && applies(term(core(sum)), Op::Exp) ? core(sum) : kNoTerm;
  }

  /// Of `x` times a curve of `x`. `gate` is that factor, and loses its own name.
  std::string_view self_gated(TermId x, TermId gate, TermId curve) {
    if (curve == kNoTerm) return "";
    const int power = degree(term(curve).operands[0], core(x));
    const Op op = term(curve).op;
    const bool is_gelu = power == (op == Op::Erf ? 1 : 3);
    if (!is_gelu && (op != Op::Exp || power != 1)) return "";
    names_[gate] = "";
    return is_gelu ? "GELU" : "SiLU";
  }

  std::string_view product_step(TermId x, TermId factor) {
    const TermId gate = core(factor);
    if (names_[gate] == "sigmoid") return self_gated(x, gate, exponential_in(term(gate).operands[1]));
    return applies(term(gate), Op::Erf) || applies(term(gate), Op::Tanh) ? self_gated(x, gate, gate) : "";
  }

  [[nodiscard]] std::string_view sum_step(TermId x, TermId addend) const {
    const Term& loaded = term(core(addend, false));
    x = core(x);
    const bool follows_product = term(x).kind == TermKind::Contract || names_[x] == "bias";
    if (!follows_product || loaded.kind != TermKind::Load || loaded.free == 0) return "";
    // Of a single row, only where it comes from tells the two apart.
    const bool is_computed =
        context_.graph[loaded.tensor].op != Op::Input && !context_.placements[loaded.tensor].constant;
    if (loaded.free == term(x).free && (nest_.rows != 0 || is_computed)) return "residual";
    return (loaded.free & nest_.rows) == 0 ? "bias" : "";
  }

  /// Of the root of a sum of squares.
  [[nodiscard]] std::string_view norm_step(TermId radicand) const {
    if (!reduces(core(radicand), Reducer::Sum)) return "";
    const Term& sum = term(core(radicand));
    const Term& square = term(core(sum.operands[0]));
    const bool squares = applies(square, Op::Pow)
                             ? number_in(term(square.operands[1])) == 2
                             : applies(square, Op::Mul) && square.operands[0] == square.operands[1];
    if (!squares) return "";
    if (core(radicand, false) == core(radicand)) return "L2 norm";
    if (!std::has_single_bit(sum.bound) || nest_.lane_axis >= 0) return "normalization";
    return is_shifted_by(square.operands[0], Reducer::Sum) ? "LayerNorm" : "RMSNorm";
  }

  [[nodiscard]] bool sums_exponentials(TermId id) const {
    if (!reduces(id, Reducer::Sum)) return false;
    const Term& addend = term(core(term(id).operands[0]));
    return applies(addend, Op::Exp) && is_shifted_by(addend.operands[0], Reducer::Max);
  }

  std::string_view renamed(TermId id, std::string_view old_name, std::string_view name) {
    if (names_[id] == old_name) names_[id] = name;
    return "";
  }

  std::string_view applied_step(TermId id) {
    const std::vector<TermId>& in = term(id).operands;
    const auto either_way = [&](const auto& name) {
      const std::string_view first = name(in[0], in[1]);
      return first.empty() ? name(in[1], in[0]) : first;
    };
    switch (term(id).op) {
      case Op::Add: return either_way([&](TermId a, TermId b) { return sum_step(a, b); });
      case Op::Mul: return either_way([&](TermId a, TermId b) { return product_step(a, b); });
      case Op::Div:
        if (number_in(term(in[0])) == 1 && exponential_in(in[1]) != kNoTerm) return "sigmoid";
        return self_gated(in[0], in[1], exponential_in(in[1]));
      case Op::Max: return number_in(term(in[0])) == 0 || number_in(term(in[1])) == 0 ? "ReLU" : "";
      case Op::Tanh: return "tanh";
      case Op::Min: return renamed(in[0], "ReLU", "clamp");
      case Op::Log: return renamed(in[0], "softmax", "log-sum-exp");
      case Op::Sqrt: return noting_reduction(norm_step(in[0]));
      default: return "";
    }
  }

  std::string_view noting_reduction(std::string_view name) {
    has_named_reduction_ = has_named_reduction_ || !name.empty();
    return name;
  }

  std::string_view step_at(TermId id) {
    switch (term(id).kind) {
      case TermKind::Apply: return is_float(term(id).dtype) ? applied_step(id) : "";
      case TermKind::Reduce: return noting_reduction(sums_exponentials(id) ? "softmax" : "");
      case TermKind::Contract:
        if (!loops_.product.empty()) return loops_.product;
        if (nest_.ragged) return "grouped GEMM";
        return nest_.batch != 0 ? "batched GEMM" : nest_.rows == 0 ? "GEMV" : "GEMM";
      case TermKind::Segment: return "segmented reduction";
      case TermKind::Search: return "binary search";
      case TermKind::Transform: return "FFT";
      default: return "";
    }
  }

  const Nest& nest_;
  const LoopNames& loops_;
  const PlanningContext& context_;
  std::vector<std::string_view> names_;
  bool has_named_reduction_ = false;
};

/// How the back end multiplies, where that is not the plain way.
std::string_view method_in(const Nest& lowered) {
  for (const Term& term : lowered.terms) {
    if (term.winograd_side != 0) return " (Winograd)";
    if (term.quantized || bits_of(term.operand_dtype) == 8) return " (quantized)";
  }
  return "";
}

/// Steps in the order of the products before them, so that siblings stand together and a chain in a row.
class StepList {
 public:
  void add(const Nest& nest, std::span<const std::string_view> names, std::string_view method) {
    std::vector<int> depths;
    for (const Term& term : nest.terms) {
      const bool is_product = term.kind == TermKind::Contract;
      int depth = 0;
      for (const TermId operand : term.operands) depth = std::max(depth, depths[operand]);
      depth += is_product ? 1 : 0;
      add(depth, fmt::format("{}{}", names[depths.size()], is_product ? method : ""), is_product);
      depths.push_back(depth);
    }
  }

  void add(int depth, const std::string& name, bool is_counted = false) {
    if (name.empty()) return;
    std::vector<Step>& steps = by_depth_[depth];
    const auto found = std::ranges::find(steps, name, &Step::name);
    if (found == steps.end()) {
      steps.push_back({name});
    } else if (is_counted) {
      ++found->count;
    }
  }

  [[nodiscard]] std::string text() const {
    return join(by_depth_, " + ", [](const auto& entry) {
      return join(entry.second, " + ", [](const Step& step) {
        return step.count == 1 ? step.name : fmt::format("{} × {}", step.count, step.name);
      });
    });
  }

 private:
  struct Step {
    std::string name;
    int count = 1;
  };

  std::map<int, std::vector<Step>> by_depth_;
};

}  // namespace

std::string description_of(const Group& group, const Kernel& lowered, const PlanningContext& context) {
  constexpr int kFirst = -1;
  constexpr int kLast = INT_MAX;
  const bool is_map = kind_of(group) == KernelKind::Map;
  StepList steps;
  LoopNames loops;
  bool stays_on_chip = false;
  for (const NodeId id : group.nodes) {
    const Node& node = context.graph[id];
    stays_on_chip = stays_on_chip || on_chip_origin(node) != nullptr;
    if (node.op == Op::Gather) steps.add(kFirst, "gather");
    if (is_map && class_of(node.op) == OpClass::Elementwise && node.op != Op::Copy) steps.add(0, "elementwise");
    if (class_of(node.op) == OpClass::Update) steps.add(kLast, node.op == Op::Scatter ? "scatter" : "slice update");
    if (node.op == Op::WindowReduce) loops.window = "pooling";
    if (node.op == Op::Convolution) {
      loops.product = "convolution";
      const bool is_depthwise = context.graph[node.operands[1]].type.shape[1] == Expr(1);
      if (kind_of(group) == KernelKind::Reduce) loops.window = is_depthwise ? "depthwise convolution" : "convolution";
    }
  }
  // The CPU keeps whole rows of scores on chip, so its softmax is not online.
  const std::string attention = context.setting.target.is_gpu ? "FlashAttention" : "fused attention";
  for (std::size_t i = 0; i < group.nests.size() && !is_map; ++i) {
    const Nest& nest = group.nests[i];
    if (stays_on_chip && nest.count(TermKind::Contract) > 1) {
      steps.add(1, attention + " backward");
    } else if (find_attention(nest)) {
      steps.add(1, attention);
    } else {
      steps.add(nest, StepNamer(nest, loops, context).names(), method_in(lowered.nests[i]));
    }
    steps.add(kLast, nest.sorts ? "sort" : nest.scan ? "scan" : "");
  }
  const std::string text = steps.text();
  return text.empty() ? "copy" : text;
}

}  // namespace fusile
