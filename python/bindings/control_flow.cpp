// The branches and loops of fusile.ops. Each gives one value or a tuple, as the function that it was given does.
#include "fusile/control_flow.h"

#include "tensor_arguments.h"

namespace fusile::python {
namespace {

using nb::handle;

Values to_values(handle values, std::string_view what) {
  return nb::isinstance<Value>(values) ? Values{nb::cast<Value>(values)} : to_list(values, what, to_value);
}

class Function {
 public:
  Function(handle function, std::string_view name) : function_(function), what_("the result of " + std::string(name)) {
    if (PyCallable_Check(function.ptr()) == 0) refuse_type(name, "a function", function);
  }

  Values operator()(const Values& arguments = {}) {
    const nb::object result = call(arguments);
    gives_one_ = nb::isinstance<Value>(result);
    return to_values(result, what_);
  }

  [[nodiscard]] Value one(const Values& arguments) const { return to_value(call(arguments), what_); }
  [[nodiscard]] nb::object in_its_form(const Values& results) const {
    return gives_one_ ? nb::cast(results.front()) : nb::object(nb::tuple(from_list(results)));
  }

 private:
  [[nodiscard]] nb::object call(const Values& arguments) const { return function_(*from_list(arguments)); }

  handle function_;
  std::string what_;
  bool gives_one_ = false;
};

nb::object run_cond(handle condition, handle if_true, handle if_false) {
  Function first(if_true, "if_true");
  Function second(if_false, "if_false");
  return first.in_its_form(cond(to_value(condition, "condition"), std::ref(first), std::ref(second)));
}

nb::object run_while_loop(handle condition, handle body, handle initial) {
  const Function test(condition, "condition");
  Function step(body, "body");
  const auto goes_on = [&](const Values& carried) { return test.one(carried); };
  return step.in_its_form(while_loop(goes_on, std::ref(step), to_values(initial, "initial")));
}

nb::object run_for_loop(handle count, handle body, handle initial) {
  Function step(body, "body");
  return step.in_its_form(for_loop(to_operand(count, "count"), std::ref(step), to_values(initial, "initial")));
}

nb::object run_scan(handle body, handle initial, handle scanned) {
  Function step(body, "body");
  return step.in_its_form(scan(std::ref(step), to_values(initial, "initial"), to_values(scanned, "scanned")));
}

}  // namespace

void bind_control_flow(nb::module_& ops) {
  ops.def("cond", run_cond, any("condition"), any("if_true"), any("if_false"), "The results of one of two functions.")
      .def("while_loop", run_while_loop, any("condition"), any("body"), any("initial"),
           "Repeat `body(*carried)` while `condition(*carried)` holds. Its further results are stacked.")
      .def("for_loop", run_for_loop, any("count"), any("body"), any("initial"),
           "Repeat `body(trip, *carried)`. Its further results are stacked.")
      .def("scan", run_scan, any("body"), any("initial"), any("scanned"),
           "Call `body(*carried, *rows)` for each row of the scanned values. Its further results are stacked.");
  define(ops, "as_size", as_size, any("x"), "The one integer in `x`, as a size.");
  define(ops, "argwhere", argwhere, any("x"));
  define(ops, "compress", compress, any("x"), any("mask"), any("axis") = 0);
}

}  // namespace fusile::python
