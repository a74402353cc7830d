#include "fusile/model.h"

#include <nanobind/stl/vector.h>

#include <span>
#include <string>
#include <utility>

#include "arguments.h"
#include "arrays.h"
#include "device_array.h"
#include "module.h"

namespace fusile::python {
namespace {

constexpr std::string_view kArraysByName = "a dict of arrays by name";

NamedArrays to_named_arrays(const nb::dict& values, std::string_view role, decltype(&to_array) convert, void* stream) {
  NamedArrays arrays;
  for (const auto [key, value] : values) {
    std::string name = to_text(key, "an array's name");
    Array array = convert(value, quoted(role, name), stream);
    arrays.emplace(std::move(name), std::move(array));
  }
  return arrays;
}

NamedArrays to_inputs(nb::handle inputs, void* stream = nullptr) {
  return to_named_arrays(to_dict(inputs, "inputs", kArraysByName), "input", to_array, stream);
}

NamedArrays given_or_random(const Model& model, nb::handle inputs) {
  return inputs.is_none() ? without_gil([&] { return model.random_inputs(); }) : to_inputs(inputs);
}

/// Lists `arrays` in the model's order. Where the caller gave an object, it stands for the array made from it.
nb::dict to_python(const NamedArrays& arrays, const std::vector<TensorInfo>& order, const nb::dict& given,
                   const std::optional<DeviceArray::Producer>& producer = std::nullopt) {
  nb::dict result;
  for (const TensorInfo& info : order) {
    const auto found = arrays.find(info.name);
    if (found == arrays.end()) continue;
    const nb::str name = to_str(info.name);
    const Array& array = found->second;
    if (given.contains(name)) {
      result[name] = given[name];
    } else {
      result[name] = array.device().is_host() ? to_numpy(array) : nb::cast(DeviceArray{array, producer});
    }
  }
  return result;
}

nb::dict run(const Model& model, nb::handle inputs, nb::handle out, nb::handle stream_number) {
  const std::optional<void*> stream = to_stream(stream_number);
  const NamedArrays arrays = to_inputs(inputs, stream.value_or(nullptr));
  const nb::dict given = out.is_none() ? nb::dict() : to_dict(out, "out", kArraysByName);
  const NamedArrays buffers =
      to_named_arrays(given, "the array for output", to_writable_array, stream.value_or(nullptr));
  const NamedArrays results = without_gil([&] { return model.run(arrays, buffers, stream); });
  return to_python(results, model.outputs(), given,
                   stream ? std::optional(DeviceArray::Producer{model, *stream}) : std::nullopt);
}

Report explain(const Model& model, nb::handle inputs, nb::handle source, nb::handle profile) {
  const ExplainOptions options{.source = to_bool(source, "source"), .profile = to_bool(profile, "profile")};
  const NamedArrays arrays = given_or_random(model, inputs);
  return without_gil([&] { return model.explain(arrays, options); });
}

CheckResult check(const Model& model, nb::handle inputs) {
  const NamedArrays arrays = given_or_random(model, inputs);
  return without_gil([&] { return model.check(arrays); });
}

nb::dict random_inputs(const Model& model, nb::handle seed, nb::handle given) {
  const auto bits = static_cast<std::uint64_t>(to_integer(seed, "seed"));
  const nb::dict kept = given.is_none() ? nb::dict() : to_dict(given, "given", kArraysByName);
  const NamedArrays arrays = to_inputs(kept);
  return to_python(without_gil([&] { return model.random_inputs(bits, arrays); }), model.inputs(), kept);
}

Model load_model(nb::handle source, const nb::kwargs& keywords) {
  const Options options = to_options(keywords);
  if (nb::isinstance<nb::str>(source) || nb::hasattr(source, "__fspath__")) {
    const auto encoded = nb::borrow<nb::bytes>(nb::module_::import_("os").attr("fsencode")(source));
    const std::string path(encoded.c_str(), encoded.size());
    if (path.find('\0') != std::string::npos) throw Error("the model's path contains a null character");
    return without_gil([&] { return load(path, options); });
  }
  if (!PyBytes_Check(source.ptr()) && !PyByteArray_Check(source.ptr()) && !PyMemoryView_Check(source.ptr())) {
    refuse_type("the model", "a path or bytes", source);
  }
  const nb::bytes bytes(source);
  const std::span serialised(static_cast<const std::byte*>(bytes.data()), bytes.size());
  return without_gil([&] { return load(serialised, options); });
}

}  // namespace

void bind_model(nb::module_& module) {
  using nb::literals::operator""_a;
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;

  nb::class_<Model>(module, "Model", "A model on a device. Any number of threads may call it at once.")
      .def_prop_ro("inputs", &Model::inputs)
      .def_prop_ro("outputs", &Model::outputs)
      .def_prop_ro("stats", [](const Model& model) { return without_gil([&] { return model.stats(); }); })
      .def("prepare", &Model::prepare, Unlocked(), "Compile now, for the sizes and ranges in `shapes`.")
      .def(
          "run", run, "inputs"_a.none(), nb::kw_only(), "out"_a = nb::none(), "stream"_a = nb::none(),
          "Return every output by name. Those named in `out` are written into the arrays given there. Given the handle "
          "of a CUDA stream, queue the work there and return at once.")
      .def("synchronize", &Model::synchronize, Unlocked(),
           "Wait for the device, and raise if a run on a stream has met an index out of range.")
      .def(
          "explain", explain, "inputs"_a = nb::none(), nb::kw_only(), "source"_a.none() = false,
          "profile"_a.none() = false,
          "Report the plan for inputs of these sizes, or for random ones. With `profile`, run it and time each kernel.")
      .def("check", check, "inputs"_a = nb::none(),
           "Compare with the reference interpreter, on these inputs or on random ones.")
      .def("random_inputs", random_inputs, "seed"_a.none() = 0, nb::kw_only(), "given"_a = nb::none(),
           "Return seeded values that the model accepts. Those in `given` are kept, and decide the sizes.");

  module.def("load", load_model, "model"_a.none(), "options"_a,
             nb::sig("def load(model, *, device='cpu', threads=None, shapes=None, fuse=True, tune=False, "
                     "limits=None, memory_limit=None, composites=None, passes=None, libraries=True, precision=None, "
                     "quantize=None) -> Model"),
             "Open an ONNX model, given its path or its bytes.");
  module.def("devices", devices, Unlocked(), "List the devices, each with its hardware or why it cannot be used.");
}

}  // namespace fusile::python
