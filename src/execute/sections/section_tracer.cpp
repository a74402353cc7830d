#include "execute/sections/section_tracer.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "flow/numbers.h"
#include "flow/tracer.h"
#include "graph/rewriter.h"
#include "ops/elementwise.h"

namespace fusile::sections {
namespace {

using flow::Value;
using flow::Variable;

// The sum of two such numbers fits an int32, and their product an int64.
constexpr i64 kLargestNumber = (i64{1} << 30) - 1;

/// Those of a symbol for `number`, if it can have one.
std::optional<Interval> bounds_for(i64 number, DType dtype, i64 largest) {
  const i64 lowest = std::max(std::get<i64>(lowest_of(dtype)), -largest);
  const i64 highest = dtype == DType::UInt64 ? largest : std::min(std::get<i64>(highest_of(dtype)), largest);
  if (number < lowest || number > highest) return std::nullopt;
  return number < 0 ? Interval{lowest, -1} : Interval{0, highest};
}

template <std::size_t kBits>
void keep_equal(std::bitset<kBits>& is_steady, std::span<const i64> first, std::span<const i64> latest) {
  for (std::size_t i = 0; i < std::min(kBits, latest.size()); ++i) {
    if (i >= first.size() || first[i] != latest[i]) is_steady.reset(i);
  }
}

template <std::size_t kBits>
std::bitset<kBits> constants_among(std::span<const Expr> exprs) {
  std::bitset<kBits> is_constant;
  for (std::size_t i = 0; i < exprs.size(); ++i) is_constant[i] = exprs[i].is_constant();
  return is_constant;
}

class SectionTracer {
 public:
  /// `as_tensors` are variables whose numbers must not become symbols.
  SectionTracer(const flow::Script& script, const Place& place, const Frame& frame, Section::History& history,
                const std::set<Variable>& as_tensors)
      : script_(script),
        place_(place),
        block_(*place.block),
        frame_(frame),
        history_(history),
        as_tensors_(as_tensors),
        graph_(variant_->traced),
        tracer_(script, graph_,
                {[this](Variable variable) { return take_variable(variable); },
                 [this](int number) { return take_answer(number); },
                 [this](Variable variable) { return varies(variable); }}) {}

  void trace() {
    const flow::Tracer::Stop stop = tracer_.trace(block_, place_.position);
    variant_->stop = stop.position;
    variant_->obstacle = stop.obstacle;
    variant_->is_for_host = stop.is_for_host;
    find_lives(stop);
    for (const Variable variable : variant_->defined) add_product(tracer_.value_of(variable), false);
    if (stop.question) add_question(*stop.question);
    if (stop.position == block_.statements.size()) add_results();

    const std::vector<int> uses = count_uses(graph_);
    for (const NamedNode& input : graph_.inputs()) variant_->is_input_read.push_back(uses[input.node] != 0);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (uses[id] == 0) continue;
      for (const Expr& size : graph_[id].type.shape) graph_.sizes().note_extent(size);
      if (const auto* list = std::get_if<SizeList>(&graph_[id].attributes)) note_overflows(list->values);
    }
  }

  /// Variables whose numbers are in arithmetic that may wrap, which tensors do and expressions do not.
  [[nodiscard]] const std::set<Variable>& overflowing() const { return overflowing_; }
  std::unique_ptr<SectionVariant> release() { return std::move(variant_); }

 private:
  /// What has been the same each time that the section was traced.
  Steadiness steadiness_of(bool is_variable, int key, const Datum& datum) {
    const Datum without_memory{datum.dtype, datum.shape, datum.steady, {}, {}, datum.numbers};
    Datum& first = history_.try_emplace({is_variable, key}, without_memory).first->second;
    first.steady.sizes &= datum.steady.sizes;
    keep_equal(first.steady.sizes, first.shape, datum.shape);
    if (datum.numbers) {
      first.steady.numbers &= datum.steady.numbers;
      keep_equal(first.steady.numbers, first.numbers.value_or(std::vector<i64>()), *datum.numbers);
    }
    return first.steady;
  }

  [[nodiscard]] bool varies(Variable variable) const {
    const DatumPtr& datum = frame_.values[variable];
    if (!datum || datum->items) return false;
    // An empty tensor has steady sizes only because a zero is always a constant.
    if (element_count(*datum) == 0) return true;
    for (std::size_t axis = 0; axis < datum->shape.size(); ++axis) {
      if (!datum->steady.sizes[axis]) return true;
    }
    return false;
  }

  Value take_variable(Variable variable) {
    FUSILE_ASSERT(frame_.values[variable] != nullptr);
    const Datum& datum = *frame_.values[variable];
    if (datum.items) {
      variant_->parameters.push_back({.key = variable, .is_list = true});
      return tracer_.lists().add({.origin = variable});
    }
    const Steadiness steady = steadiness_of(true, variable, datum);
    graph_.set_origin(nullptr);
    if (takes_as_numbers(variable, datum, steady)) {
      std::vector<Expr> numbers;
      for (const i64 number : *datum.numbers) {
        const auto bounds =
            steady.numbers[numbers.size()] ? std::nullopt : bounds_for(number, datum.dtype, kLargestNumber);
        numbers.push_back(bounds ? graph_.sizes().add_number(number, *bounds) : number);
        if (bounds) variables_of_symbols_.emplace(numbers.back().as_atom()->id, variable);
      }
      variant_->parameters.push_back(
          {true, variable, {datum.dtype, {datum.shape.begin(), datum.shape.end()}}, numbers});
      return ops::cast(ops::from_sizes(graph_, numbers, datum.shape), datum.dtype);
    }
    Type type{datum.dtype, {}};
    for (const i64 size : datum.shape) {
      if (size > kMaxSize) fail("a tensor has the size {}, but none may exceed {}", size, kMaxSize);
      type.shape.push_back(size == 0 || steady.sizes[type.shape.size()] ? size : graph_.sizes().add_size("", size));
    }
    variant_->parameters.push_back({true, variable, type, std::nullopt});
    variant_->inputs.push_back(variable);
    return {&graph_, graph_.add_input(fmt::format("value_{}", variable), type)};
  }

  [[nodiscard]] bool takes_as_numbers(Variable variable, const Datum& datum, const Steadiness& steady) const {
    if (!datum.numbers || as_tensors_.contains(variable)) return false;
    // A list that grows would need a variant for each length.
    for (std::size_t axis = 0; axis < datum.shape.size(); ++axis) {
      if (!steady.sizes[axis]) return false;
    }
    for (std::size_t i = 0; i < datum.numbers->size(); ++i) {
      if (!steady.numbers[i] && !bounds_for((*datum.numbers)[i], datum.dtype, kLargestNumber)) return false;
    }
    return true;
  }

  std::optional<std::vector<Expr>> take_answer(int number) {
    const auto found = frame_.answers.find(number);
    if (found == frame_.answers.end()) return std::nullopt;
    const Datum& datum = *found->second;
    std::vector<Expr> numbers;
    for (const i64 element : datum.numbers.value()) {
      // What is too large for a size, as the end of a slice may be, stays a constant.
      const auto bounds = bounds_for(element, datum.dtype, kMaxSize - 1);
      numbers.push_back(bounds ? graph_.sizes().add_number(element, *bounds) : element);
    }
    variant_->parameters.push_back({false, number, {datum.dtype, {datum.shape.begin(), datum.shape.end()}}, numbers});
    return numbers;
  }

  void note_overflows(std::span<const Expr> values) {
    std::vector<Variable> involved;
    const auto only_numbers = [&](const Atom& symbol) -> std::optional<Expr> {
      const auto found = variables_of_symbols_.find(symbol.id);
      if (found == variables_of_symbols_.end()) return 1;
      involved.push_back(found->second);
      return std::nullopt;
    };
    const auto check = [&](const Expr& value) {
      involved.clear();
      const Interval bounds = substitute(value, only_numbers).bounds();
      if (bounds.min == Interval{}.min || bounds.max == Interval{}.max) {
        overflowing_.insert(involved.begin(), involved.end());
      }
    };
    for (const Expr& value : values) {
      check(value);
      // A remainder is small, however large its dividend.
      for_each_atom(value, [&](const Atom& atom) {
        check(atom.left);
        check(atom.right);
      });
    }
  }

  void find_lives(const flow::Tracer::Stop& stop) {
    const bool is_last = stop.position == block_.statements.size();
    const auto sort_out = [&](Variable variable, bool is_from_before) {
      if (!script_.is_read(variable) || script_.facts[variable].constant != nullptr) return;
      const std::size_t last_read = *script_.facts[variable].last_read;
      const bool outlives = last_read >= stop.position && !is_last;
      if (!is_from_before && outlives) variant_->defined.push_back(variable);
      // What a branch or a loop reads last ends in the section after it.
      if (is_from_before && !outlives && last_read + 1 >= place_.position) variant_->ended.push_back(variable);
    };
    for (const Variable parameter : block_.parameters) sort_out(parameter, true);
    for (std::size_t position = 0; position < stop.position; ++position) {
      for (const Variable result : block_.statements[position].results) sort_out(result, position < place_.position);
    }
    if (!stop.is_for_host) return;
    for (const Variable operand : block_.statements[stop.position].operands) {
      if (operand != flow::kAbsent && script_.facts[operand].constant != nullptr) variant_->defined.push_back(operand);
    }
  }

  void add_question(const flow::Question& question) {
    variant_->question = question.number;
    variant_->asks_at_start = variant_->stop == place_.position;
    add_product(question.value, true);
    // Other sizes tend to come from the same few integers. Once the host has them, those need no section of their own.
    const auto is_symbolic = [&](const Node& node) { return ops::works_on_sizes(graph_, node); };
    const std::vector<NodeId> sources = ops::ancestors(graph_, {&question.value.id, 1}, is_symbolic);
    for (const auto& [variable, value] : tracer_.values()) {
      const Type& type = graph_[value.id].type;
      const bool is_list = is_integer(type.dtype) && ops::small_count(type.shape, ops::kMaxFoldedSizes);
      if (is_list && std::ranges::binary_search(sources, value.id)) variant_->read_along.push_back(variable);
    }
  }

  void add_results() {
    for (std::size_t position = 0; position < block_.results.size(); ++position) {
      const Variable result = block_.results[position];
      if (result == flow::kAbsent) {
        add_product(ops::scalar(graph_, DType::Bool, 1), false);
        continue;
      }
      const bool is_stored = position >= place_.first_stored_result;
      // Passing a value on asks nothing of its shape.
      if (!is_stored && !tracer_.values().contains(result) && script_.facts[result].constant == nullptr) {
        variant_->products.push_back({Product::Forwarded{result}});
      } else {
        add_product(tracer_.value_of(result), is_stored);
      }
    }
  }

  void add_product(Value value, bool is_stored) { variant_->products.push_back(product_of(value, is_stored)); }

  Product product_of(const flow::List& list) {
    if (list.origin != flow::kAbsent) return {Product::Forwarded{list.origin}};
    Product::List listed{.is_absent = list.is_absent};
    for (const Value item : list.items) listed.items.push_back(product_of(item, false));
    return {std::move(listed)};
  }

  Product product_of(Value value, bool is_stored) {
    if (is_stored) tracer_.lists().require_tensor(value);
    if (const flow::List* list = tracer_.lists().find(value)) return product_of(*list);
    Product product{.type = {value.dtype(), value.shape()}};
    product.steady.sizes = constants_among<kMaxRank>(product.type.shape);
    NodeId source = value.id;
    while (graph_[source].op == Op::Reshape) source = graph_[source].operands.front();
    if (auto numbers = is_stored ? std::nullopt : flow::numbers_of(value)) {
      note_overflows(*numbers);
      product.steady.numbers = constants_among<ops::kMaxFoldedSizes>(*numbers);
      product.source = Product::Numbers{std::move(*numbers)};
    } else if (graph_[source].op == Op::Input) {
      const Variable variable = variant_->inputs[graph_[source].get<InputPosition>().position];
      product.source = Product::Reshaped{variable};
      if (source == value.id) product.source = Product::Forwarded{variable};
    } else {
      product.source = Product::Stored{output_for(value.id)};
    }
    return product;
  }

  std::size_t output_for(NodeId id) {
    const auto [entry, is_new] = outputs_.try_emplace(id, graph_.outputs().size());
    if (is_new) graph_.add_output(fmt::format("{}#{}", display_name(graph_[id]), entry->second), id, donor_for(id));
    return entry->second;
  }

  /// An update may take over the memory of a value that nothing reads afterwards, such as a cache that a loop carries.
  std::optional<int> donor_for(NodeId id) {
    NodeId base = id;
    while (class_of(graph_[base].op) == OpClass::Update) base = graph_[base].operands.front();
    if (base == id || graph_[base].op != Op::Input) return std::nullopt;
    const int position = graph_[base].get<InputPosition>().position;
    const bool ends_here = std::ranges::count(variant_->ended, variant_->inputs[position]) != 0;
    return ends_here && donors_.insert(position).second ? std::optional(position) : std::nullopt;
  }

  const flow::Script& script_;
  const Place& place_;
  const flow::Block& block_;
  const Frame& frame_;
  Section::History& history_;
  const std::set<Variable>& as_tensors_;

  std::unique_ptr<SectionVariant> variant_ = std::make_unique<SectionVariant>();
  Graph& graph_;
  flow::Tracer tracer_;
  std::unordered_map<NodeId, std::size_t> outputs_;
  std::set<int> donors_;
  std::unordered_map<int, Variable> variables_of_symbols_;
  std::set<Variable> overflowing_;
};

}  // namespace

std::unique_ptr<SectionVariant> trace_section(const flow::Script& script, const Place& place, const Frame& frame,
                                              Section::History& history) {
  for (std::set<Variable> as_tensors;;) {
    SectionTracer tracer(script, place, frame, history, as_tensors);
    tracer.trace();
    if (tracer.overflowing().empty()) return tracer.release();
    as_tensors.insert(tracer.overflowing().begin(), tracer.overflowing().end());
  }
}

}  // namespace fusile::sections
