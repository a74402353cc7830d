// Model::check: compares a run with the reference interpreter, and finds the first kernel that differs.
#include <algorithm>
#include <limits>
#include <map>

#include "execute/feeding.h"
#include "execute/model_impl.h"
#include "execute/reference_run.h"
#include "graph/filling.h"
#include "support/complex.h"
#include "support/difference.h"

namespace fusile {
namespace {

double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::Float64: return 1e-10;
    case DType::Float32: return 1e-4;
    case DType::Float16: return 5e-3;
    case DType::BFloat16: return 4e-2;
    default: return 0;
  }
}

/// The loosest tolerance of any float in the graph: a float32 output is no better than the float16 values behind it.
double float_tolerance(const Graph& graph) {
  double tolerance = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::Fold) tolerance = std::max(tolerance, float_tolerance(*node.get<FoldSteps>().step));
    // TF32 has the digits of float16.
    const bool is_tf32 =
        class_of(node.op) == OpClass::Contraction && multiplication_of(node) == Multiplication::TFloat32;
    tolerance = std::max(tolerance, tolerance_of(is_tf32 ? DType::Float16 : node.type.dtype));
  }
  return tolerance;
}

/// The row-major position of the element that `order` stores at `offset`.
i64 row_major_position(i64 offset, const std::vector<i64>& shape, const std::vector<int>& order) {
  i64 position = 0;
  for (std::size_t i = order.size(); i-- > 0;) {
    i64 stride = 1;
    for (std::size_t axis = order[i] + 1; axis < shape.size(); ++axis) stride *= shape[axis];
    position += offset % shape[order[i]] * stride;
    offset /= shape[order[i]];
  }
  return position;
}

/// `value` is stored in `layout`, and `reference` is row-major.
Difference compare(std::string name, const Array& value, const std::vector<int>& layout, const Array& reference,
                   double float_tolerance) {
  const auto position = [&](i64 offset) {
    return layout.empty() ? offset : row_major_position(offset, reference.shape(), layout);
  };
  return {.name = std::move(name),
          .relative_error = relative_error(value, reference, position),
          .tolerance = is_float(value.dtype()) ? float_tolerance : 0};
}

bool is_within(const Difference& difference) { return difference.relative_error <= difference.tolerance; }

using FirstDifference = std::optional<CheckResult::FirstDifference>;

/// Compares what each launch writes with the reference, until one differs. They are numbered from `first_kernel`.
Program::Observer observer_for(const Compiled& compiled, std::span<const Array> inputs, std::span<const i64> sizes,
                               int first_kernel, FirstDifference& first) {
  std::vector<NodeId> written;
  for (const Group& group : compiled.plan.at_run)
    written.insert(written.end(), group.outputs.begin(), group.outputs.end());
  return [&compiled, &first, first_kernel, written, tolerance = float_tolerance(compiled.graph),
          references = reference_values(compiled.graph, written, inputs, sizes)](int launch, NodeId id,
                                                                                 const Array& elements) {
    if (first || is_being_filled(compiled.graph, id)) return;
    const Node& node = compiled.graph[id];
    const Array& reference = references[std::ranges::find(written, id) - written.begin()];
    Difference difference = compare(display_name(node), elements, node.layout, reference, tolerance);
    if (!is_within(difference)) first = {.kernel = first_kernel + launch, .difference = std::move(difference)};
  };
}

FirstDifference first_difference(Model::Impl& model, const Binding& binding, std::span<const Array> inputs) {
  FirstDifference first;
  model.run(binding, inputs, {}, {},
            {.observer = observer_for(model.compiled(binding), inputs, binding.sizes, 0, first)});
  return first;
}

/// Among the kernels that the report lists. The reference starts anew from the inputs of each section.
FirstDifference first_difference(sections::SectionedModel& model, std::span<const Array> inputs) {
  std::map<const sections::SectionVariant*, int> first_kernels;
  int kernels = 0;
  const std::vector<sections::Station> stations = model.tour(inputs);  // They keep their variants alive.
  for (const sections::Station& station : stations) {
    if (!station.variant->compiled) continue;
    first_kernels[station.variant.get()] = kernels;
    kernels += static_cast<int>(station.variant->compiled->program.launches().size());
  }
  FirstDifference first;
  const auto inspect = [&](const sections::SectionBinding& binding, std::span<const Array> arrays) {
    const auto listed = first_kernels.find(&binding.variant);
    if (first || listed == first_kernels.end()) return Program::Observer();
    return observer_for(*binding.variant.compiled, arrays, binding.sizes, listed->second, first);
  };
  model.run(inputs, {}, {}, nullptr, nullptr, inspect);
  return first;
}

CheckResult check_sections(Model::Impl& model, std::span<const Array> inputs) {
  static_cast<void>(model.backend());
  double tolerance = 0;
  const NamedArrays values = model.sectioned().run(inputs, {}, {}, [&](const sections::Visit& visit) {
    const auto& compiled = visit.binding.variant.compiled;
    if (compiled) tolerance = std::max(tolerance, float_tolerance(compiled->graph));
  });
  const NamedArrays references =
      sections::SectionedModel({{}, *model.source().script()}, model.signature()).run(inputs);
  CheckResult result;
  for (const TensorInfo& output : model.source().outputs()) {
    const Array& value = values.at(output.name);
    const Array& reference = references.at(output.name);
    result.outputs.push_back(value.shape() == reference.shape()
                                 ? compare(output.name, as_pairs(value), {}, as_pairs(reference), tolerance)
                                 : Difference{output.name, std::numeric_limits<double>::infinity()});
  }
  result.passed = std::ranges::all_of(result.outputs, is_within);
  if (!result.passed) result.first_difference = first_difference(model.sectioned(), inputs);
  return result;
}

}  // namespace

CheckResult Model::check(const NamedArrays& inputs) const {
  if (auto other = model_for(*impl_, inputs)) return Model(std::move(other)).check(inputs);
  std::vector<Array> arrays = impl_->arrange(inputs);
  std::ranges::transform(arrays, arrays.begin(), to_host);
  const Binding binding = impl_->bind(shapes_of(arrays));
  if (binding.variant.has_sections()) return check_sections(*impl_, arrays);
  const double tolerance = float_tolerance(impl_->compiled(binding).graph);
  const std::vector<Array> values = impl_->run(binding, arrays);

  // The graph as it was traced, so that the passes are checked too.
  const Graph& graph = binding.variant.traced();
  const std::vector<Array> references = reference_outputs(graph, arrays, binding.sizes);
  CheckResult result;
  for (std::size_t i = 0; i < values.size(); ++i) {
    result.outputs.push_back(compare(graph.outputs()[i].name, as_pairs(values[i]), {}, references[i], tolerance));
  }
  result.passed = std::ranges::all_of(result.outputs, is_within);
  if (!result.passed) result.first_difference = first_difference(*impl_, binding, arrays);
  return result;
}

}  // namespace fusile
