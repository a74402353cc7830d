#include "onnx/importer.h"

#include <algorithm>
#include <filesystem>
#include <unordered_set>
#include <utility>

#include "flow/tracer.h"
#include "onnx/dataflow.h"
#include "onnx/expansion.h"
#include "onnx/functions.h"
#include "onnx/operators.h"
#include "onnx/packed_types.h"

namespace fusile::onnx {
namespace {

TensorInfo tensor_info(const ValueInfoProto& declared, std::string_view role) {
  const std::string what = fmt::format("the {} \"{}\"", role, declared.name);
  if (!declared.is_tensor) fail("{} is not a tensor; sequences, maps and optionals are not supported", what);
  TensorInfo info{.name = declared.name, .shape = declared.shape};
  if (declared.data_type != 0 || role == "input") info.dtype = computable_type(declared.data_type, what);
  if (role != "input" || !info.shape) return info;
  if (info.shape->size() > kMaxRank)
    fail("{} has the rank {}, above the limit of {}", what, info.shape->size(), kMaxRank);
  for (const Dim& dim : *info.shape) {
    if (dim.size > kMaxSize) fail("{} has a dimension of {}, which is too large", what, *dim.size);
  }
  return info;
}

class OnnxSource final : public Source {
 public:
  OnnxSource(ModelProto model, const Composites& composites) : model_(std::move(model)) {
    GraphProto& graph = model_.graph;
    attach_composites(model_, composites);
    inline_functions(model_);
    check_operators(model_);
    if (graph.outputs.empty()) fail("the model has no outputs");
    // Old files list every initializer as an input too. It stays a constant, so that it can be packed and folded.
    std::erase_if(graph.inputs, [&](const ValueInfoProto& input) { return graph.initializers.contains(input.name); });
    std::unordered_set<std::string> seen;
    std::erase_if(graph.outputs, [&](const ValueInfoProto& output) { return !seen.insert(output.name).second; });
    resolve_dataflow(graph);
    for (const ValueInfoProto& input : graph.inputs) inputs_.push_back(tensor_info(input, "input"));
    for (const ValueInfoProto& output : graph.outputs) outputs_.push_back(tensor_info(output, "output"));
    for (const auto& [name, tensor] : graph.initializers) {
      if (!tensor.array) computable_type(tensor.data_type, fmt::format("the initializer \"{}\"", name));
    }
    resolve_packed_types(graph);
    write_script(model_, script_);
    if (std::ranges::count(graph.outputs, 0, &ValueInfoProto::data_type) != 0) infer_output_types();
  }

  [[nodiscard]] const std::vector<TensorInfo>& inputs() const override { return inputs_; }
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const override { return outputs_; }

  void require_intact() const override {
    for (const FileStamp& file : model_.files) file.require_unchanged();
  }

  void trace(Graph& graph) const override {
    require_intact();
    flow::trace_whole(script_, graph);
  }

  [[nodiscard]] const flow::Script* script() const override { return &script_; }

 private:
  /// By a trial trace, with a guess for each open size. If the model refuses the guess, the types stay float32.
  void infer_output_types() {
    constexpr i64 kGuessedSize = 64;
    Graph graph(std::make_shared<SizeEnv>());
    try {
      for (const TensorInfo& input : inputs_) {
        Type type{.dtype = input.dtype};
        for (const Dim& dim : input.shape.value_or(std::vector<Dim>(2))) {
          type.shape.emplace_back(dim.size.value_or(kGuessedSize));
        }
        graph.add_input(input.name, type);
      }
      trace(graph);
    } catch (const Error&) {
      return;
    } catch (const flow::Suspended&) {
      return;
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) outputs_[i].dtype = graph[graph.outputs()[i].node].type.dtype;
  }

  ModelProto model_;
  flow::Script script_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
};

}  // namespace

std::shared_ptr<const Source> open_file(const std::string& path, const Composites& composites) {
  const SharedBytes file = map_file(path);
  try {
    return std::make_shared<OnnxSource>(parse_model(file, std::filesystem::path(path).parent_path()), composites);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

std::shared_ptr<const Source> open_bytes(std::span<const std::byte> bytes, const Composites& composites) {
  const auto copy = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
  return std::make_shared<OnnxSource>(parse_model({*copy, copy}, std::nullopt), composites);
}

}  // namespace fusile::onnx
