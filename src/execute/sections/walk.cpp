#include "execute/sections/walk.h"

#include <algorithm>
#include <utility>

namespace fusile::sections {
namespace {

std::vector<i64> values_of(std::span<const Expr> exprs, std::span<const i64> sizes) {
  std::vector<i64> values;
  values.reserve(exprs.size());
  for (const Expr& expr : exprs) values.push_back(evaluate(expr, sizes));
  return values;
}

}  // namespace

SectionBinding SectionTable::bind(const Place& place, const Frame& frame) {
  std::unique_lock lock(mutex_);
  Section& section = sections_[place];
  lock.unlock();
  return section.bind(setup_, place, frame);
}

std::vector<const Section*> SectionTable::sections() const {
  const std::scoped_lock lock(mutex_);
  std::vector<const Section*> all;
  all.reserve(sections_.size());
  for (const auto& [place, section] : sections_) all.push_back(&section);
  return all;
}

Walk::Walk(SectionTable& table, Executor* executor, Visitor visitor)
    : table_(&table), executor_(executor), visitor_(std::move(visitor)) {
  frame_.values.resize(table.setup().script.facts.size());
}

Walk Walk::fork() const {
  Walk shape_only = *this;
  shape_only.executor_ = nullptr;
  return shape_only;
}

void Walk::define(flow::Variable variable, DatumPtr datum) {
  if (table_->setup().script.is_read(variable)) frame_.values[variable] = std::move(datum);
}

void Walk::make_addressable(flow::Variable variable) {
  if (executor_ != nullptr) frame_.values[variable] = executor_->addressable(frame_.values[variable]);
}

std::vector<i64> Walk::read(const DatumPtr& datum) {
  if (datum->numbers) return *datum->numbers;
  if (executor_ == nullptr) throw NeedsData();
  return executor_->read(datum);
}

std::optional<i64> Walk::read_scalar(const DatumPtr& datum) {
  if (datum->numbers) return datum->numbers->front();
  return executor_ != nullptr ? std::optional(executor_->read(datum).front()) : std::nullopt;
}

std::vector<DatumPtr> Walk::run(std::vector<DatumPtr> inputs, const Destination& destination) {
  const flow::Block& main = table_->setup().script.main;
  for (std::size_t i = 0; i < inputs.size(); ++i) define(main.parameters[i], std::move(inputs[i]));
  inputs.clear();
  return run_block(main, 0, destination);
}

std::vector<DatumPtr> Walk::run_inner(const flow::Statement& statement, std::string_view part, const flow::Block& block,
                                      std::size_t first_stored_result, const Destination& destination) {
  if (visitor_) scope_.push_back(describe(statement) + std::string(part));
  try {
    std::vector<DatumPtr> results = run_block(block, first_stored_result, destination);
    if (visitor_) scope_.pop_back();
    return results;
  } catch (const Error& error) {
    fail("{}: {}", describe(statement), error.what());
  }
}

std::vector<DatumPtr> Walk::run_block(const flow::Block& block, std::size_t first_stored_result,
                                      const Destination& destination) {
  for (Place place{&block, 0, first_stored_result};;) {
    const SectionBinding binding = table_->bind(place, frame_);
    const SectionVariant& variant = binding.variant;
    if (visitor_) visitor_({place, binding, scope_});
    const bool is_last = variant.stop == block.statements.size();
    std::vector<DatumPtr> products = run_section(binding, is_last ? destination : nullptr);
    for (const flow::Variable variable : variant.ended) frame_.values[variable] = nullptr;
    if (!variant.asks_at_start) frame_.answers.clear();
    if (is_last) return products;
    for (std::size_t i = 0; i < variant.defined.size(); ++i) define(variant.defined[i], std::move(products[i]));
    place.position = variant.stop;

    if (variant.question) {
      const auto with_numbers = [&](const DatumPtr& datum) {
        auto known = std::make_shared<Datum>(*datum);
        known->numbers = read(datum);
        return known;
      };
      frame_.answers[*variant.question] = with_numbers(products.back());
      for (const flow::Variable variable : variant.read_along) {
        if (DatumPtr& datum = frame_.values[variable]) datum = with_numbers(datum);
      }
      continue;
    }
    if (!variant.is_for_host) continue;
    products.clear();
    const flow::Statement& statement = block.statements[place.position++];
    std::vector<DatumPtr> results = run_on_host(statement);
    for (std::size_t i = 0; i < results.size(); ++i) define(statement.results[i], std::move(results[i]));
  }
}

std::vector<DatumPtr> Walk::run_on_host(const flow::Statement& statement) {
  if (const auto* branch = std::get_if<flow::Branch>(&statement.action)) return run_branch(statement, *branch);
  if (const auto* loop = std::get_if<flow::Loop>(&statement.action)) return run_loop(statement, *loop);
  std::vector<DatumPtr> operands;
  operands.reserve(statement.operands.size());
  for (const flow::Variable v : statement.operands) operands.push_back(v != flow::kAbsent ? frame_.values[v] : nullptr);
  try {
    if (const auto* on_list = std::get_if<flow::ListOperation>(&statement.action))
      return run_on_list(*on_list, operands);
    return {join(std::move(operands), std::get<flow::Operation>(statement.action).joins_along.value(), false)};
  } catch (const Error& error) {
    fail("{}: {}", describe(statement), error.what());
  }
}

DatumPtr Walk::view_of(DatumPtr source, std::vector<i64> shape, i64 first) {
  auto view = std::make_shared<Datum>(source->dtype, std::move(shape));
  if (executor_ == nullptr) return view;
  if (!source->array || !source->array->strides().empty()) source = executor_->addressable(source);
  const std::byte* start = static_cast<std::byte*>(source->array->data()) + bytes_of(view->dtype, first);
  view->array = Array::borrow(source->array->device(), start, view->dtype, view->shape);
  view->memory = source->memory;
  return view;
}

DatumPtr Walk::make_product(const Product& product, const SectionBinding& binding,
                            std::span<std::shared_ptr<Datum>> stored) {
  if (const auto* forwarded = std::get_if<Product::Forwarded>(&product.source))
    return frame_.values[forwarded->variable];
  if (const auto* list = std::get_if<Product::List>(&product.source)) {
    std::vector<DatumPtr> items;
    items.reserve(list->items.size());
    for (const Product& item : list->items) items.push_back(make_product(item, binding, stored));
    return list_of(std::move(items), list->is_absent);
  }
  const auto* output = std::get_if<Product::Stored>(&product.source);
  if (output != nullptr && stored[output->output]) return stored[output->output];
  auto datum =
      std::make_shared<Datum>(product.type.dtype, values_of(product.type.shape, binding.sizes), product.steady);
  if (output != nullptr) {
    stored[output->output] = datum;
  } else if (const auto* numbers = std::get_if<Product::Numbers>(&product.source)) {
    datum->numbers = values_of(numbers->elements, binding.sizes);
  } else {
    const DatumPtr view = view_of(frame_.values[std::get<Product::Reshaped>(product.source).variable], datum->shape);
    datum->array = view->array;
    datum->memory = view->memory;
  }
  return datum;
}

std::vector<DatumPtr> Walk::run_section(const SectionBinding& binding, const Destination& destination) {
  const SectionVariant& variant = binding.variant;
  const Graph& graph = variant.traced;
  for (std::size_t i = 0; i < variant.inputs.size(); ++i) {
    if (variant.is_input_read[i]) make_addressable(variant.inputs[i]);
  }

  // What is passed on as it is comes first, so that no update takes its memory.
  std::vector<DatumPtr> products(variant.products.size());
  std::vector<std::shared_ptr<Datum>> stored(graph.outputs().size());
  for (std::size_t i = 0; i < products.size(); ++i) {
    products[i] = make_product(variant.products[i], binding, stored);
    const auto* output = std::get_if<Product::Stored>(&variant.products[i].source);
    if (output != nullptr && destination && executor_ != nullptr && !stored[output->output]->array) {
      destination(i, *stored[output->output]);
    }
  }
  if (stored.empty() || executor_ == nullptr) return products;

  std::vector<Array> inputs;
  inputs.reserve(variant.inputs.size());
  for (const flow::Variable input : variant.inputs) {
    const Datum& datum = *frame_.values[input];
    inputs.push_back(datum.array ? *datum.array : Array(datum.dtype, {0}));  // Nothing reads one without an array.
  }
  std::vector<Array> outputs;
  outputs.reserve(stored.size());
  for (std::size_t i = 0; i < stored.size(); ++i) {
    Datum& datum = *stored[i];
    const DatumPtr* donor = graph.donor(i) ? &frame_.values[variant.inputs[*graph.donor(i)]] : nullptr;
    if (!datum.array && donor != nullptr && executor_->may_overwrite(*donor)) {
      datum.array = (*donor)->array;
      datum.memory = (*donor)->memory;
    }
    if (!datum.array) executor_->place(datum, executor_->allocate(bytes_of(datum.dtype, element_count(datum))));
    outputs.push_back(*datum.array);
  }
  executor_->launch(binding, inputs, outputs);
  return products;
}

std::vector<DatumPtr> Walk::run_branch(const flow::Statement& statement, const flow::Branch& branch) {
  const auto run_arm = [&](Walk& walk, std::size_t arm) {
    const flow::Block& block = branch.arms.at(arm);
    return walk.run_inner(statement, arm == 0 ? ", if true" : ", if false", block, block.results.size());
  };
  const auto shapes_of_arm = [&](std::size_t arm) -> std::optional<std::vector<DatumPtr>> {
    try {
      Walk shape_only = fork();
      return run_arm(shape_only, arm);
    } catch (const Error&) {
      return std::nullopt;
    } catch (const NeedsData&) {
      return std::nullopt;
    }
  };
  if (const std::optional<i64> condition = read_scalar(frame_.values[statement.operands.front()])) {
    if (visitor_ && *condition == 0) shapes_of_arm(0);
    std::vector<DatumPtr> results = run_arm(*this, *condition != 0 ? 0 : 1);
    if (visitor_ && *condition != 0) shapes_of_arm(1);
    return results;
  }
  const auto if_true = shapes_of_arm(0);
  const auto if_false = shapes_of_arm(1);
  if (!if_true || !if_false || !std::ranges::equal(*if_true, *if_false, are_alike)) throw NeedsData();
  return *if_true;
}

}  // namespace fusile::sections
