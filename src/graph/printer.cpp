#include "graph/printer.h"

#include <array>

#include "support/dtype.h"
#include "support/text.h"

namespace fusile {
namespace {

constexpr i64 kMaxPrintedElements = 8;

class Printer {
 public:
  explicit Printer(const Graph& graph) : graph_(graph) {}

  [[nodiscard]] std::string line(NodeId id) const {
    const Node& node = graph_[id];
    std::string text = fmt::format("%{} = {}", id, primitive(node.op).name);
    for (const NodeId operand : node.operands) text += fmt::format(" %{}", operand);
    text += std::visit([&](const auto& attributes) { return spell(attributes); }, node.attributes);
    text += fmt::format(" : {}[{}]", name_of(node.type.dtype), list(node.type.shape));
    if (!node.layout.empty()) text += field("layout", node.layout);
    if (node.origin) text += "  # " + node.origin->name;
    return text + "\n";
  }

 private:
  /// With hints, `describe` would hide which sizes are symbolic.
  [[nodiscard]] std::string list(const std::vector<Expr>& sizes) const {
    const SizeEnv& env = graph_.sizes();
    return join(sizes, ", ", [&](const Expr& size) { return env.has_hints() ? to_string(size) : env.describe(size); });
  }

  template <typename Number>
  static std::string list(const std::vector<Number>& numbers) {
    return join(numbers);
  }

  template <typename Item>
  [[nodiscard]] std::string field(std::string_view name, const std::vector<Item>& items) const {
    return fmt::format(" {}=[{}]", name, list(items));
  }

  static std::string spell(std::monostate /*none*/) { return ""; }
  static std::string spell(const Axis& along) { return fmt::format(" axis={}", along.axis); }

  static std::string spell(const Literal& literal) {
    if (is_complex(literal.array.dtype())) return " {…}";
    std::vector<std::string> elements;
    for (i64 i = 0; i < literal.array.size() && i <= kMaxPrintedElements; ++i) {
      elements.push_back(i < kMaxPrintedElements ? to_string(read_element(literal.array, i)) : "…");
    }
    return " {" + join(elements) + "}";
  }

  [[nodiscard]] std::string spell(const InputPosition& input) const {
    return fmt::format(" \"{}\"", graph_.inputs().at(input.position).name);
  }
  [[nodiscard]] std::string spell(const SizeList& sizes) const { return " {" + list(sizes.values) + "}"; }
  [[nodiscard]] std::string spell(const Permutation& permutation) const { return field("axes", permutation.axes); }
  [[nodiscard]] std::string spell(const GatherAxes& axes) const {
    return (axes.reducer ? fmt::format(" {}", name_of(*axes.reducer)) : "") + field("result_axes", axes.result_axes);
  }
  [[nodiscard]] std::string spell(const Strided& strided) const {
    return field("starts", strided.starts) + field("steps", strided.steps);
  }
  [[nodiscard]] std::string spell(const Reduction& reduction) const {
    return fmt::format(" {}", name_of(reduction.reducer)) + field("axes", reduction.axes);
  }
  [[nodiscard]] std::string spell(const Window& window) const {
    return fmt::format(" {}", name_of(window.reducer)) + field("sizes", window.sizes) +
           field("strides", window.strides) + field("dilations", window.dilations);
  }
  static std::string spell(const StepAxis& along) {
    return fmt::format(" axis={}{}", along.axis, along.is_reversed ? " reversed" : "");
  }

  static std::string spell(const FoldOutput& output) {
    return fmt::format(" output={}{}", output.position, spell(output.stacked));
  }

  [[nodiscard]] std::string spell(const FoldSteps& fold) const {
    std::string text = field("steps", std::vector{fold.count});
    for (const std::optional<StepAxis>& along : fold.scanned) text += along ? spell(*along) : " whole";
    return fmt::format("{} {{\n{}}} {{\n{}}}", text, to_string(*fold.start), to_string(*fold.step));
  }

  static std::string spell(FftKind kind) {
    constexpr std::array kNames{"", " inverse", " from real", " to real"};
    return kNames.at(static_cast<std::size_t>(kind));
  }
  static std::string spell(Multiplication multiplication) {
    return multiplication == Multiplication::TFloat32 ? " tf32" : "";  // Widening shows in the types.
  }
  static std::string spell(const DotAxes& axes) {
    return fmt::format(" batch=[{}]×[{}] contracted=[{}]×[{}]", list(axes.left_batch), list(axes.right_batch),
                       list(axes.left_contracted), list(axes.right_contracted)) +
           spell(axes.multiplication);
  }
  [[nodiscard]] std::string spell(const ConvolutionSteps& steps) const {
    return field("strides", steps.strides) + field("dilations", steps.dilations) +
           fmt::format(" groups={}", steps.groups) + spell(steps.multiplication);
  }

  const Graph& graph_;
};

}  // namespace

std::string to_string(const Graph& graph) {
  const Printer printer(graph);
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) text += printer.line(id);
  for (std::size_t position = 0; position < graph.outputs().size(); ++position) {
    const auto& [name, node] = graph.outputs()[position];
    const std::optional<int> donor = graph.donor(position);
    text += fmt::format("output \"{}\" = %{}", name, node);
    text += donor ? fmt::format(" over %{}\n", graph.inputs()[*donor].node) : "\n";
  }
  return text;
}

}  // namespace fusile
