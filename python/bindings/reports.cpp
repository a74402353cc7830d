// The read-only records that a model hands back.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <initializer_list>
#include <vector>

#include "arguments.h"
#include "arrays.h"
#include "fusile/model.h"
#include "module.h"

namespace fusile::python {
namespace {

/// A class whose `repr` lists `shown`, as a dataclass's would.
template <typename Record>
nb::class_<Record> record(nb::handle scope, const char* name, const char* doc,
                          std::initializer_list<const char*> shown) {
  return nb::class_<Record>(scope, name, doc).def("__repr__", [name, fields = std::vector(shown)](nb::handle self) {
    nb::list items;
    for (const char* field : fields) items.append(nb::str("{}={!r}").format(field, self.attr(field)));
    return nb::str("{}({})").format(name, nb::str(", ").attr("join")(items));
  });
}

nb::object declared_shape(const TensorInfo& info) {
  if (!info.shape) return nb::none();
  return nb::tuple(from_list(*info.shape, [](const Dim& dim) -> nb::object {
    if (dim.size) return nb::int_(*dim.size);
    return dim.name.empty() ? nb::none() : nb::object(to_str(dim.name));
  }));
}

/// The getter of a list of a model's names.
template <typename Record>
auto names(std::vector<std::string> Record::* field) {
  return [field](const Record& owner) { return from_list(owner.*field, to_str); };
}

void bind_descriptions(nb::module_& module) {
  record<TensorInfo>(module, "TensorInfo", "An input or output as the model declares it.", {"name", "dtype", "shape"})
      .def_prop_ro("name", [](const TensorInfo& info) { return to_str(info.name); })
      .def_prop_ro("dtype", [](const TensorInfo& info) { return to_numpy(info.dtype); })
      .def_prop_ro("shape", declared_shape)
      .def_ro("is_sequence", &TensorInfo::is_sequence)
      .def_ro("is_optional", &TensorInfo::is_optional);

  record<Stats>(module, "Stats", "Counts since the model was loaded.",
                {"variants", "kernels_compiled", "arena_bytes", "weight_bytes"})
      .def_ro("variants", &Stats::variants)
      .def_ro("kernels_compiled", &Stats::kernels_compiled)
      .def_ro("arena_bytes", &Stats::arena_bytes)
      .def_ro("weight_bytes", &Stats::weight_bytes);

  record<DeviceInfo>(module, "DeviceInfo", "A device, and its hardware or why it cannot be used.",
                     {"name", "description", "available"})
      .def_ro("name", &DeviceInfo::name)
      .def_ro("description", &DeviceInfo::description)
      .def_ro("available", &DeviceInfo::available);
}

void bind_explanation(nb::module_& module) {
  record<Trial>(module, "Trial", "One way to run a kernel, as tuning found it.",
                {"description", "us", "agrees", "chosen"})
      .def_ro("description", &Trial::description)
      .def_ro("us", &Trial::us)
      .def_ro("agrees", &Trial::agrees)
      .def_ro("chosen", &Trial::chosen);

  record<TensorReport>(module, "TensorReport", "A tensor in memory that a kernel reads or writes.",
                       {"name", "role", "dtype", "shape", "writer"})
      .def_prop_ro("name", [](const TensorReport& tensor) { return to_str(tensor.name); })
      .def_ro("role", &TensorReport::role)
      .def_prop_ro("dtype", [](const TensorReport& tensor) { return std::string(name_of(tensor.dtype)); })
      .def_ro("shape", &TensorReport::shape)
      .def_ro("writer", &TensorReport::writer);

  record<Profile>(module, "Profile", "What a profile found for the run as a whole.",
                  {"run_us", "kernels_us", "well_estimated"})
      .def_ro("run_us", &Profile::run_us)
      .def_ro("kernels_us", &Profile::kernels_us)
      .def_ro("well_estimated", &Profile::well_estimated);

  record<KernelReport>(module, "KernelReport", "One launch of the compiled program.",
                       {"kind", "nodes", "bytes", "flops"})
      .def_ro("kind", &KernelReport::kind)
      .def_ro("description", &KernelReport::description)
      .def_prop_ro("nodes", names(&KernelReport::nodes))
      .def_prop_ro("operators", names(&KernelReport::operators))
      .def_ro("edges", &KernelReport::edges)
      .def_ro("reads", &KernelReport::reads)
      .def_ro("writes", &KernelReport::writes)
      .def_ro("code", &KernelReport::code)
      .def_ro("bytes", &KernelReport::bytes)
      .def_ro("flops", &KernelReport::flops)
      .def_ro("estimated_us", &KernelReport::estimated_us)
      .def_ro("estimated_speedup", &KernelReport::estimated_speedup)
      .def_ro("floor_us", &KernelReport::floor_us)
      .def_ro("measured_us", &KernelReport::measured_us)
      .def_ro("launches", &KernelReport::launches)
      .def_prop_ro("source", [](const KernelReport& kernel) { return to_str(kernel.source); })
      .def_ro("library", &KernelReport::library)
      .def_prop_ro("scope", names(&KernelReport::scope))
      .def_ro("trials", &KernelReport::trials);

  record<MissedFusion>(module, "MissedFusion", "Two neighbouring kernels that stayed apart.",
                       {"nodes", "reason", "hint"})
      .def_prop_ro("nodes", names(&MissedFusion::nodes))
      .def_ro("kernels", &MissedFusion::kernels)
      .def_ro("reason", &MissedFusion::reason)
      .def_ro("hint", &MissedFusion::hint);

  const auto table = [](const Report& report) { return to_str(to_string(report)); };
  nb::class_<Report>(module, "Report", "What Fusile fused for one set of input sizes, and what it did not.")
      .def_ro("kernels", &Report::kernels)
      .def_ro("missed", &Report::missed)
      .def_ro("unfused_launches", &Report::unfused_launches)
      .def_ro("unfused_bytes", &Report::unfused_bytes)
      .def_ro("notes", &Report::notes)
      .def_ro("device", &Report::device)
      .def_ro("profile", &Report::profile)
      .def("to_json", [](const Report& report) { return to_str(to_json(report)); })
      .def(
          "to_html",
          [](const Report& report, nb::handle title) { return to_str(to_html(report, to_text(title, "title"))); },
          nb::arg("title").none() = "Fusile", "Return one self-contained page that draws the graph, grouped by kernel.")
      .def("__repr__", table);
}

void bind_check(nb::module_& module) {
  record<Difference>(module, "Difference", "How far a compiled value lies from the reference interpreter's.",
                     {"name", "relative_error", "tolerance"})
      .def_ro("name", &Difference::name)
      .def_ro("relative_error", &Difference::relative_error)
      .def_ro("tolerance", &Difference::tolerance);

  auto result = record<CheckResult>(module, "CheckResult", "A comparison with the reference. True if it passed.",
                                    {"passed", "outputs", "first_difference"});
  record<CheckResult::FirstDifference>(result, "FirstDifference", "The first kernel whose result differs.",
                                       {"kernel", "difference"})
      .def_ro("kernel", &CheckResult::FirstDifference::kernel)
      .def_ro("difference", &CheckResult::FirstDifference::difference);
  result.def_ro("passed", &CheckResult::passed)
      .def_ro("outputs", &CheckResult::outputs)
      .def_ro("first_difference", &CheckResult::first_difference)
      .def("__bool__", [](const CheckResult& check) { return check.passed; });
}

}  // namespace

void bind_reports(nb::module_& module) {
  bind_descriptions(module);
  bind_explanation(module);
  bind_check(module);
}

}  // namespace fusile::python
