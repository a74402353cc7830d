#include "frontend/onnx/operators.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "frontend/onnx/composites.h"
#include "support/text.h"

namespace fusile::onnx {
namespace {

using Table = std::unordered_multimap<std::string_view, const Operator*>;

const Table& table() {
  static const Table kTable = [] {
    Table rows;
    for (const auto family :
         {kElementwiseOperators, kActivationOperators, kGeneratorOperators,      kShapeOperators,
          kIndexingOperators,    kReductionOperators,  kNormalizationOperators,  kMatrixOperators,
          kQuantizedOperators,   kAttentionOperators,  kControlFlowOperators,    kRecurrentOperators,
          kWindowOperators,      kResizeOperators,     kSignalOperators,         kSequenceOperators,
          kRandomOperators,      kSelectionOperators,  kDetectionOperators,      kLinearAttentionOperators,
          kExpertOperators,      kFusedOperators,      kFusedAttentionOperators, kPackedAttentionOperators}) {
      for (const Operator& row : family) rows.emplace(row.op_type, &row);
    }
    return rows;
  }();
  return kTable;
}

void collect_nodes(const GraphProto& graph, std::vector<const NodeProto*>& nodes) {
  for (const NodeProto& node : graph.nodes) {
    nodes.push_back(&node);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* subgraph = std::get_if<std::shared_ptr<GraphProto>>(&attribute)) collect_nodes(**subgraph, nodes);
    }
  }
}

std::string unsupported_name(const NodeProto& node, const Opsets& opsets) {
  if (!node.domain.empty()) return node.domain + "." + node.op_type;
  if (!table().contains(node.op_type)) return node.op_type;
  const auto opset = opsets.find(node.domain);
  return fmt::format("{} in opset {}", node.op_type, opset == opsets.end() ? 0 : opset->second);
}

bool is_out_of_scope(const NodeProto& node) {
  const std::string& type = node.op_type;
  if (!node.domain.empty()) return node.domain == "ai.onnx.ml" || node.domain.ends_with(".training");
  return type.starts_with("String") || type == "RegexFullMatch" || type == "TfIdfVectorizer" || type == "ImageDecoder";
}

void check_input_count(const NodeProto& node, const Operator& row) {
  const i64 count = std::ssize(node.inputs);
  if (count >= row.min_inputs && count <= row.max_inputs) return;
  const std::string expected = row.max_inputs == kAnyNumber ? fmt::format("at least {}", row.min_inputs)
                               : row.max_inputs == row.min_inputs
                                   ? fmt::format("{}", row.min_inputs)
                                   : fmt::format("{} to {}", row.min_inputs, row.max_inputs);
  fail("{}: expected {} inputs, got {}", describe(node), expected, count);
}

}  // namespace

const Operator* find_operator(const NodeProto& node, const Opsets& opsets) {
  const auto opset = opsets.find(node.domain);
  if (opset == opsets.end()) return nullptr;
  static constexpr Operator kComposite{.max_inputs = kAnyNumber, .import = import_composite};
  if (node.composite) return &kComposite;
  const Operator* newest = nullptr;
  for (auto [entry, end] = table().equal_range(node.op_type); entry != end; ++entry) {
    const Operator* row = entry->second;
    if (row->domain != node.domain || row->since > opset->second) continue;
    if (newest == nullptr || row->since > newest->since) newest = row;
  }
  return newest;
}

void check_operators(const ModelProto& model) {
  if (const auto opset = model.opsets.find(""); opset != model.opsets.end() && opset->second > kNewestOpset) {
    fail("the model needs opset {}, but the newest that is supported is {}", opset->second, kNewestOpset);
  }
  std::vector<const NodeProto*> nodes;
  collect_nodes(model.graph, nodes);
  std::map<std::string, std::vector<const NodeProto*>> unsupported;
  for (const NodeProto* node : nodes) {
    if (find_operator(*node, model.opsets) == nullptr)
      unsupported[unsupported_name(*node, model.opsets)].push_back(node);
  }
  if (!unsupported.empty()) {
    const bool has_excluded =
        std::ranges::any_of(nodes, [&](const NodeProto* node) { return is_out_of_scope(*node) && !node->composite; });
    fail("unsupported operators: {}{}",
         join(unsupported, ", ",
              [](const auto& entry) {
                const auto& [name, users] = entry;
                if (users.size() == 1) return fmt::format("{} (1 node, \"{}\")", name, users.front()->name);
                return fmt::format("{} ({} nodes, first \"{}\")", name, users.size(), users.front()->name);
              }),
         has_excluded ? "; strings, image decoding, ai.onnx.ml and training are outside Fusile's scope" : "");
  }
  for (const NodeProto* node : nodes) check_input_count(*node, *find_operator(*node, model.opsets));
}

}  // namespace fusile::onnx
