#include "frontend/onnx/importer.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "flow/redeclarable.h"
#include "flow/tracer.h"
#include "frontend/onnx/dataflow.h"
#include "frontend/onnx/functions.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/packed_types.h"
#include "frontend/onnx/ports.h"

namespace fusile::onnx {
namespace {

class OnnxSource final : public Source, public Redeclarable {
 public:
  OnnxSource(ModelProto model, const Composites& composites, std::span<const std::string> outputs)
      : model_(std::move(model)) {
    GraphProto& graph = model_.graph;
    attach_composites(model_, composites);
    inline_functions(model_);
    if (!outputs.empty()) select_outputs(graph, outputs);
    check_operators(model_);
    if (graph.outputs.empty()) fail("the model has no outputs");
    set_aside_initializers();
    std::unordered_set<std::string> seen;
    std::erase_if(graph.outputs, [&](const ValueInfoProto& output) { return !seen.insert(output.name).second; });
    resolve_dataflow(graph);
    for (const auto& [name, tensor] : graph.initializers) {
      if (!tensor.array) computable_type(tensor.data_type, fmt::format("the initializer \"{}\"", name));
    }
    resolve_packed_types(graph);
    ports_ = write_script(model_, script_);
    if (std::ranges::count(graph.outputs, 0, &ValueInfoProto::data_type) != 0) infer_output_types();
  }

  OnnxSource(const OnnxSource& original, std::span<const TensorInfo> inputs)
      : model_(original.model_), overridable_(original.overridable_), input_types_(original.input_types_) {
    std::vector<ValueInfoProto>& declared = model_.graph.inputs;
    for (const TensorInfo& input : inputs) {
      // An input hides the initializer of its name.
      if (overridable_.erase(input.name) != 0) declared.push_back({input.name, input_types_.at(input.name)});
      const auto found = std::ranges::find(declared, input.name, &ValueInfoProto::name);
      if (found != declared.end() && !found->is_sequence && !found->is_optional) found->shape = input.shape;
    }
    ports_ = write_script(model_, script_);
    ports_.outputs = original.ports_.outputs;
  }

  void require_intact() const override {
    for (const auto& [location, content] : model_.files) {
      if (content.is_mapped && content.file->has_changed())
        fail("\"{}\" has changed since the model was loaded from it; load the model again", content.file->path);
    }
  }

  [[nodiscard]] bool was_read_from(const std::string& path) const {
    const auto is_there = [&](const auto& entry) { return entry.second.file && entry.second.file->is_at(path); };
    return std::ranges::any_of(model_.files, is_there);
  }

  [[nodiscard]] std::vector<ModelFile> files() const override {
    require_intact();
    std::vector<ModelFile> files;
    files.reserve(model_.files.size());
    for (const auto& [location, content] : model_.files) files.push_back({location, content.bytes});
    return files;
  }

  void trace(Graph& graph) const override {
    require_intact();
    flow::trace_whole(script_, graph);
  }

  [[nodiscard]] const flow::Script* script() const override { return &script_; }

  [[nodiscard]] const Initializers& overridable() const override { return overridable_; }
  [[nodiscard]] std::shared_ptr<const Source> redeclared(std::span<const TensorInfo> inputs) const override {
    return std::make_shared<OnnxSource>(*this, inputs);
  }

 private:
  /// Old files list every initializer as an input too. It stays a constant, which can be packed and folded, until a
  /// call feeds it.
  void set_aside_initializers() {
    std::erase_if(model_.graph.inputs, [&](const ValueInfoProto& input) {
      const auto initializer = model_.graph.initializers.find(input.name);
      if (initializer == model_.graph.initializers.end()) return false;
      const TensorProto& tensor = initializer->second;
      if (tensor.array) {
        const DType dtype = packed_type(tensor.data_type).value_or(tensor.array->dtype());
        overridable_[input.name] = {input.name, dtype, input.shape};
        input_types_[input.name] = tensor.data_type;
      }
      return true;
    });
  }

  /// By a trial trace, with a guess for each open size. If the model refuses the guess, the types stay float32.
  void infer_output_types() {
    constexpr i64 kGuessedSize = 64;
    Graph graph(std::make_shared<SizeEnv>());
    try {
      for (const TensorInfo& input : ports_.inputs) {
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
    for (std::size_t i = 0; i < ports_.outputs.size(); ++i)
      ports_.outputs[i].dtype = graph[graph.outputs()[i].node].type.dtype;
  }

  ModelProto model_;
  Initializers overridable_;
  /// Of those, as ONNX numbers them.
  std::map<std::string, i64> input_types_;
  flow::Script script_;
};

}  // namespace

std::shared_ptr<const Source> open_model(const SharedBytes& file, const ExternalData& external,
                                         const Composites& composites, std::span<const std::string> outputs) {
  return std::make_shared<OnnxSource>(parse_model(file, external), composites, outputs);
}

bool was_read_from(const Source& source, const std::string& path) {
  const auto* own = dynamic_cast<const OnnxSource*>(&source);
  return own != nullptr && own->was_read_from(path);
}

}  // namespace fusile::onnx
