// The transforms on flat lists of tensors. python/fusile/_transforms.py gives them nested containers.
#include "fusile/transforms.h"

#include <algorithm>
#include <map>

#include "tensor_arguments.h"

namespace fusile::python {
namespace {

using nb::handle;

/// For a caller that has let go of the GIL, and keeps the function alive.
TensorFunction flat(handle function) {
  return [function](const Tensors& arguments) {
    const nb::gil_scoped_acquire gil;
    return to_list(function(from_list(arguments)), "the results", to_tensor);
  };
}

/// It holds no Python function, which the collector could not see: each call brings its own.
class Recordings {
 public:
  nb::object call(handle function, handle arguments) const {
    const auto tensors = from_python<Tensors>(arguments, "the arguments");
    current() = function;
    return from_list(without_gil([&] { return recorded_(tensors); }));
  }

 private:
  static handle& current() {
    thread_local handle function;
    return function;
  }

  TensorFunction recorded_ = jit([](const Tensors& arguments) { return flat(current())(arguments); });
};

/// The arguments as tensors, and bytes that are equal for those of the same types and shapes.
nb::tuple with_signature(handle arguments) {
  const auto tensors = from_python<Tensors>(arguments, "the arguments");
  Extents numbers;
  for (const Tensor& x : tensors) {
    numbers.insert(numbers.end(), {static_cast<std::int64_t>(x.dtype()), x.ndim()});
    numbers.insert(numbers.end(), x.shape().begin(), x.shape().end());
  }
  return nb::make_tuple(from_list(tensors), nb::bytes(numbers.data(), numbers.size() * sizeof(std::int64_t)));
}

Tensors with_tangents(handle function, const Tensors& arguments, const Tensors& tangents) {
  auto [results, changes] = jvp(flat(function), arguments, tangents);
  results.insert(results.end(), changes.begin(), changes.end());
  return std::move(results);
}

Tensors with_gradients(handle function, const Tensors& arguments) {
  std::vector<std::size_t> all(arguments.size());
  std::ranges::generate(all, [next = std::size_t{0}]() mutable { return next++; });
  return value_and_grad(flat(function), all)(arguments);
}

Tensors mapped(handle function, const Tensors& arguments, const Extents& axes) {
  return vmap(flat(function), {axes.begin(), axes.end()})(arguments);
}

Tensors branch(const Tensor& condition, handle if_true, handle if_false) {
  return cond(condition, [&] { return flat(if_true)({}); }, [&] { return flat(if_false)({}); });
}

Tensors loop(handle condition, handle body, const Tensors& initial) {
  return while_loop([&](const Tensors& state) { return flat(condition)(state).at(0); }, flat(body), initial);
}

/// By position, by keyword, or in one dict.
nb::dict call_model(const Model& model, const nb::args& positional, const nb::kwargs& keywords) {
  const bool is_dict = positional.size() == 1 && nb::isinstance<nb::dict>(positional[0]);
  const nb::dict named = to_dict(is_dict ? handle(positional[0]) : handle(keywords), "inputs", "a dict");
  const Tensors first = is_dict ? Tensors() : to_list(positional, "the inputs", to_tensor);
  std::map<std::string, Tensor> given;
  for (std::size_t i = 0; i < std::min(first.size(), model.inputs().size()); ++i) {
    given.emplace(model.inputs()[i].name, first[i]);
  }
  for (const auto& [key, value] : named) {
    const auto name = from_python<std::string>(key, "an input's name");
    given.emplace(name, to_tensor(value, quoted("input", name)));
  }
  const Model fed = without_gil([&] { return as_fed(model, given); });

  Tensors inputs;
  for (const TensorInfo& input : fed.inputs()) {
    if (!given.contains(input.name)) throw Error(quoted("missing input", input.name));
    inputs.push_back(given.at(input.name));
  }
  if (const std::size_t count = first.size() + named.size(); count != inputs.size())
    throw Error("the model takes " + std::to_string(inputs.size()) + " inputs, but got " + std::to_string(count));
  nb::dict outputs;
  for (Tensor& output : without_gil([&] { return call(fed, inputs); })) {
    const nb::str name = to_str(model.outputs()[outputs.size()].name);
    outputs[name] = nb::cast(std::move(output));
  }
  return outputs;
}

}  // namespace

void bind_transforms(nb::module_& module, nb::module_& tensors) {
  constexpr Effort kRuns = Effort::Runs;
  nb::module_ own = module.def_submodule("transforms");
  nb::class_<Recordings>(own, "Recordings").def(nb::init<>()).def("call", &Recordings::call);
  own.def("with_signature", with_signature)
      .def("is_tracing", [] { return tracing() != Tracing::Nothing; })
      .def("sees_values", [] { return tracing() != Tracing::Types; })
      .def("is_same", [](const Tensor& a, const Tensor& b) { return a.impl() == b.impl(); })
      .def("rebind", [](Tensor& x, const Tensor& value) { x = value; });
  define<kRuns>(own, "value_and_grad", with_gradients, any("function"), any("arguments"));
  define<kRuns>(own, "jvp", with_tangents, any("function"), any("arguments"), any("tangents"));
  define<kRuns>(own, "vmap", mapped, any("function"), any("arguments"), any("axes"));
  define<kRuns>(own, "cond", branch, any("condition"), any("if_true"), any("if_false"));
  define<kRuns>(own, "while_loop", loop, any("condition"), any("body"), any("initial"));
  define<kRuns>(own, "evaluate", +[](const Tensors& all) { return evaluate(all), Tensors(); }, any("tensors"));
  const auto report = +[](const Tensors& all, bool source, bool profile) { return explain(all, {source, profile}); };
  define<kRuns>(own, "explain", report, any("tensors"), any("source"), any("profile"));

  define_on_x(tensors, "stop_gradient", stop_gradient);
  define<kRuns>(tensors, "tensor_stats", tensor_stats);
  nb::borrow<nb::class_<Model>>(nb::type<Model>())
      .def("__call__", call_model,
           "Queue the model on tensors, and return its outputs by name. Transforms apply to it.");
}

}  // namespace fusile::python
