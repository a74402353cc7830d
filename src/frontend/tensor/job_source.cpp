#include "frontend/tensor/job_source.h"

#include <algorithm>

#include "flow/tracer.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace fusile::lazy {
namespace {

// Dimensions of one name and one size become one symbol.
constexpr const char* kExtentName = "n";
// A position is carried as so much more, which keeps the first few in the class of ordinary sizes.
constexpr i64 kPositionBias = 5;

using flow::Variable;
using Variables = std::vector<Variable>;

i64 carried(i64 size) { return value_of_size(size) + (is_position(size) ? kPositionBias : 0); }

}  // namespace

std::vector<i64> sizes_of(const Job& job) {
  std::vector<i64> sizes;
  for (const TensorType& type : job.function->parameters)
    sizes.insert(sizes.end(), type.shape.begin(), type.shape.end());
  return joined(std::move(sizes), job.function->sizes);
}

JobSource::JobSource(const Job& job, const std::vector<bool>& are_open, Donors donors)
    : function_(job.function), results_(job.results), donors_(std::move(donors)) {
  const std::vector<i64> sizes = sizes_of(job);
  for (std::size_t i = 0; i < sizes.size(); ++i)
    pinned_.push_back(are_open[i] ? std::nullopt : std::optional(sizes[i]));
  add_arguments(job, are_open);
  add_carriers(are_open);
  const std::vector<const TensorType*> types = function_->types();
  for (const int result : results_) {
    ports_.outputs.push_back({.name = fmt::format("result_{}", ports_.outputs.size()), .dtype = types[result]->dtype});
  }
  if (function_->has_control_flow) write_script();
}

void JobSource::add_arguments(const Job& job, const std::vector<bool>& are_open) {
  std::map<DType, std::size_t> vectors;
  std::size_t slot = 0;
  for (std::size_t i = 0; i < job.arguments.size(); ++i) {
    const TensorType& type = function_->parameters[i];
    if (job.arguments[i].array) {
      std::vector<Dim> dims;
      for (const i64 size : type.shape) dims.push_back(are_open[slot++] ? Dim{.name = kExtentName} : Dim{.size = size});
      places_.push_back({ports_.inputs.size()});
      ports_.inputs.push_back({fmt::format("tensor_{}", i), type.dtype, std::move(dims)});
      continue;
    }
    const DType dtype = arithmetic_type(type.dtype);
    const auto [entry, is_new] = vectors.try_emplace(dtype, ports_.inputs.size());
    if (is_new)
      ports_.inputs.push_back({fmt::format("numbers_{}", name_of(dtype)), dtype, std::vector{Dim{.size = 0}}});
    places_.push_back({entry->second, ports_.inputs[entry->second].shape->front().size.value()++});
  }
}

void JobSource::add_carriers(const std::vector<bool>& are_open) {
  const std::vector<i64>& sizes = function_->sizes;
  std::map<i64, std::size_t> by_extent;
  for (std::size_t slot = 0; slot < sizes.size(); ++slot) {
    if (!are_open[are_open.size() - sizes.size() + slot]) continue;
    const bool is_own = is_position(sizes[slot]);
    const std::size_t input =
        is_own ? ports_.inputs.size() : by_extent.try_emplace(sizes[slot], ports_.inputs.size()).first->second;
    carriers_[slot] = input;
    if (!first_carried_.try_emplace(input, slot).second) continue;
    ports_.inputs.push_back({fmt::format("size_{}", slot), DType::UInt8,
                             std::vector{Dim{.size = 0}, Dim{.name = is_own ? "" : kExtentName}}});
  }
  // A model gives its outputs on the device if an input is there.
  ports_.inputs.push_back({"device", DType::UInt8, std::vector{Dim{.size = 0}}});
}

bool JobSource::fits(const std::vector<i64>& sizes) const {
  const auto own = std::span(sizes).last(function_->sizes.size());
  const auto agrees = [&](const auto& entry) { return own[entry.first] == own[first_carried_.at(entry.second)]; };
  return std::ranges::equal(pinned_, sizes,
                            [](std::optional<i64> pin, i64 size) { return pin.value_or(size) == size; }) &&
         std::ranges::all_of(carriers_, agrees);
}

std::vector<Array> JobSource::inputs_for(const Job& job) const {
  std::vector<Array> arrays;
  arrays.reserve(ports_.inputs.size());
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const auto& [array, number, may_be_written] = job.arguments[i];
    const auto [input, element] = places_[i];
    if (array) {
      const bool is_reachable = array->device().is_host() || array->device() == job.device;
      arrays.push_back(is_reachable ? *array : to_host(*array));
      continue;
    }
    if (input == arrays.size())
      arrays.emplace_back(ports_.inputs[input].dtype, Extents{*ports_.inputs[input].shape->front().size});
    write_element(arrays[input], *element, number);
  }
  for (const auto& [input, slot] : first_carried_) {
    arrays.push_back(Array::borrow(job.device, nullptr, DType::UInt8, {0, carried(job.function->sizes[slot])}));
  }
  arrays.push_back(Array::borrow(job.device, nullptr, DType::UInt8, {0}));
  return arrays;
}

Value JobSource::argument(std::size_t position, Value input) const {
  const std::optional<i64> element = places_[position].element;
  return element ? cast(reshape(narrow(input, 0, *element, 1), {}), function_->parameters[position].dtype) : input;
}

Expr JobSource::size(std::size_t slot, std::optional<Value> carrier) const {
  const i64 first = function_->sizes[slot];
  return carrier ? carrier->size(1) - (carried(first) - value_of_size(first)) : value_of_size(first);
}

void JobSource::trace(Graph& graph) const {
  if (script_) {
    flow::trace_whole(*script_, graph);
    return;
  }
  const auto input = [&](std::size_t position) { return Value{&graph, graph.inputs()[position].node}; };
  Values arguments;
  for (std::size_t i = 0; i < places_.size(); ++i) arguments.push_back(argument(i, input(places_[i].input)));
  std::vector<Expr> sizes;
  sizes.reserve(function_->sizes.size());
  for (std::size_t slot = 0; slot < function_->sizes.size(); ++slot) {
    sizes.push_back(size(slot, carriers_.contains(slot) ? std::optional(input(carriers_.at(slot))) : std::nullopt));
  }
  const Values results = pick(trace_variables(*function_, graph, std::move(arguments), sizes), results_);
  for (std::size_t i = 0; i < results.size(); ++i) {
    std::optional<int> donor;
    if (donors_[i]) {
      donor = static_cast<int>(places_[*donors_[i]].input);
      FUSILE_ASSERT(graph.sizes().is_equal(results[i].shape(), input(*donor).shape()));
    }
    graph.add_output(ports_.outputs[i].name, results[i].id, donor);
  }
}

void JobSource::write_script() {
  script_ = std::make_unique<flow::Script>();
  flow::Block& main = script_->main;
  for (std::size_t i = 0; i < ports_.inputs.size(); ++i) main.parameters.push_back(script_->add_variable());
  Variables arguments;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Variable input = main.parameters[places_[i].input];
    const auto read = [this, i](Graph&, const flow::Operands& in) { return argument(i, in[0].value()); };
    arguments.push_back(places_[i].element ? script_->add_operation(main, nullptr, {input}, read) : input);
  }
  main.results = pick(write(*function_, main, arguments, 0), results_);
  for (const TensorInfo& output : ports_.outputs) script_->outputs.push_back({output.name});
  script_->finish();
}

Variables JobSource::write(const Function& function, flow::Block& block, Variables variables, std::size_t slot) {
  for (const auto& [operation, positions] : function.statements) {
    const Variables operands = pick(variables, positions);
    flow::Statement statement = operation->role == Role::Branch ? write_branch(*operation, operands, slot)
                                : operation->role == Role::Loop ? write_loop(*operation, block, operands, slot)
                                                                : write_operation(*operation, operands, slot);
    statement.origin = namer_(*operation);
    for (std::size_t i = 0; i < operation->results.size(); ++i) {
      variables.push_back(statement.results.emplace_back(script_->add_variable()));
    }
    block.statements.push_back(std::move(statement));
    slot += operation->sizes.size();
  }
  return variables;
}

flow::Statement JobSource::write_operation(const Operation& operation, Variables operands, std::size_t slot) const {
  const std::size_t count = operands.size();
  for (std::size_t i = slot; i < slot + operation.sizes.size(); ++i) {
    operands.push_back(carriers_.contains(i) ? script_->main.parameters[carriers_.at(i)] : flow::kAbsent);
  }
  const auto trace = [this, &operation, count, slot](Graph& graph, const flow::Operands& in) {
    Values values;
    std::vector<Expr> sizes;
    for (std::size_t i = 0; i < count; ++i) values.push_back(in[i].value());
    for (std::size_t i = count; i < in.size(); ++i) sizes.push_back(size(slot + i - count, in[i]));
    return operation.trace(graph, std::move(values), sizes);
  };
  return {.operands = std::move(operands), .action = flow::Operation{trace}};
}

flow::Statement JobSource::write_branch(const Operation& operation, const Variables& operands, std::size_t slot) {
  flow::Branch branch;
  std::size_t first = 1;
  for (const std::size_t side : {0, 1}) {
    const Function& arm = *operation.bodies[side];
    flow::Block& block = branch.arms.at(side);
    block.results = pick(write(arm, block, part_of(operands, first, arm.parameters.size()), slot), arm.results);
    first += arm.parameters.size();
    slot += arm.sizes.size();
  }
  return {.operands = {operands.front()}, .action = std::move(branch)};
}

flow::Statement JobSource::write_loop(const Operation& operation, flow::Block& outer, const Variables& operands,
                                      std::size_t slot) {
  const Function& condition = *operation.bodies[0];
  const Function& step = *operation.bodies[1];
  const std::size_t count = operation.results.size();
  const auto goes_on = [&](flow::Block& block, const Variables& state) {
    const Variables arguments = joined(state, part_of(operands, count, condition.parameters.size() - count));
    return write(condition, block, arguments, slot)[condition.results.front()];
  };
  const Variables initial = part_of(operands, 0, count);
  const Variable starts = goes_on(outer, initial);

  flow::Loop loop{.carried = count};
  for (std::size_t i = 0; i <= count; ++i) loop.body.parameters.push_back(script_->add_variable());
  const Variables arguments = joined(part_of(loop.body.parameters, 1), part_of(operands, condition.parameters.size()));
  const Variables next = pick(write(step, loop.body, arguments, slot + condition.sizes.size()), step.results);
  loop.body.results = joined({goes_on(loop.body, next)}, next);
  return {.operands = joined({flow::kAbsent, starts}, initial), .action = std::move(loop)};
}

}  // namespace fusile::lazy
