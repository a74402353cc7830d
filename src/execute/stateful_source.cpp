#include "execute/stateful_source.h"

#include <algorithm>
#include <map>
#include <utility>

#include "execute/undo_log.h"
#include "flow/redeclarable.h"
#include "flow/tracer.h"
#include "ops/updates.h"
#include "ops/views.h"

namespace fusile {
namespace {

using flow::Operands;
using flow::Variable;

/// Whether `next` is the first `length` positions of `buffer` along `axis`, with more after them.
bool extends(flow::Value next, flow::Value buffer, std::size_t axis, const Expr& length) {
  const Graph& graph = *next.graph;
  const Node& last = graph[next.id];
  // It appends to each row, at the length that its caller gives for that.
  const bool is_cache_write = last.op == Op::Scatter && last.origin && last.origin->op_type == "GroupQueryAttention";
  const Node& joined = is_cache_write ? graph[last.operands.front()] : last;
  if (joined.op != Op::Concat || std::cmp_not_equal(joined.get<Axis>().axis, axis)) return false;
  const Node& past = graph[joined.operands.front()];
  if (past.op != Op::Slice || past.operands.front() != buffer.id) return false;
  const Strided from_start{.starts = Shape(buffer.rank(), 0), .steps = std::vector<i64>(buffer.rank(), 1)};
  return past.get<Strided>() == from_start && graph.sizes().is_equal(past.type.shape[axis], length);
}

/// Operands: the buffer, the tensor that is to be in it and, if that grows, the spare and the length before.
flow::Value store(const Feedback& feedback, const Operands& in) {
  const flow::Value buffer = *in[0];
  const flow::Value next = *in[1];
  SizeEnv& sizes = buffer.sizes();
  Shape room = buffer.shape();
  if (feedback.axis && next.rank() == buffer.rank()) {
    const Expr capacity = std::exchange(room[*feedback.axis], next.size(static_cast<i64>(*feedback.axis)));
    if (!sizes.is_at_most(room[*feedback.axis], capacity)) {
      fail("it would grow to {}, but the capacity is {}", sizes.describe(room[*feedback.axis]),
           sizes.describe(capacity));
    }
  }
  if (next.dtype() != buffer.dtype() || !sizes.is_equal(next.shape(), room)) {
    fail("it is {}{}, but \"{}\" takes {}{}", name_of(next.dtype()), sizes.describe(next.shape()), feedback.input.name,
         name_of(buffer.dtype()), sizes.describe(room));
  }
  if (!feedback.axis) return next;
  const bool is_appended = extends(next, buffer, *feedback.axis, in[3]->size(0));
  return ops::put_slice(is_appended ? buffer : *in[2], next, static_cast<i64>(*feedback.axis), 0);
}

/// For a source without a script: one operation that traces all of it.
void write_whole(const Source& source, flow::Script& script) {
  const auto trace = [&source](Graph& graph, const Operands& in) {
    Graph whole(graph.shared_sizes());
    flow::Values arguments;
    for (const std::optional<ops::Value>& argument : in) {
      whole.add_input(source.inputs()[arguments.size()].name, graph[argument->id].type);
      arguments.push_back(*argument);
    }
    source.trace(whole);
    return ops::inline_call(graph, whole, arguments);
  };
  flow::Block& main = script.main;
  for (std::size_t i = 0; i < source.inputs().size(); ++i) main.parameters.push_back(script.add_variable());
  for (const TensorInfo& output : source.outputs()) {
    main.results.push_back(script.add_variable());
    script.outputs.push_back({output.name});
  }
  main.statements.push_back({nullptr, main.parameters, main.results, flow::Operation{trace}});
}

class StatefulSource : public Source {
 public:
  StatefulSource(std::shared_ptr<const Source> source, std::vector<TensorInfo> inputs,
                 const std::vector<Feedback>& kept, i64 capacity)
      : source_(std::move(source)) {
    ports_ = {std::move(inputs), source_->outputs(), source_->interface()};
    if (const flow::Script* original = source_->script()) {
      script_.main = original->main;
      script_.facts.resize(original->facts.size());
      for (const flow::Script::Output& output : original->outputs) script_.outputs.push_back({output.name});
    } else {
      write_whole(*source_, script_);
    }
    flow::Block prologue;
    for (const Feedback& feedback : kept) add(feedback, capacity, prologue);
    std::vector<flow::Statement>& statements = script_.main.statements;
    statements.insert(statements.begin(), prologue.statements.begin(), prologue.statements.end());
    script_.finish();
  }

  [[nodiscard]] const flow::Script* script() const override { return &script_; }
  void trace(Graph& graph) const override {
    flow::trace_whole(script_, graph, [&](std::size_t output, flow::Value value) -> std::optional<int> {
      const auto buffer = buffers_.find(output);
      if (buffer == buffers_.end()) return std::nullopt;
      const auto& [input, grows] = buffer->second;
      const flow::Value kept{&graph, graph.inputs()[input].node};
      const bool is_in_place = grows ? graph[value.id].op == Op::SetSlice && graph[value.id].operands.front() == kept.id
                                     : can_log(kept, value);
      return is_in_place ? std::optional(input) : std::nullopt;
    });
  }
  void require_intact() const override { source_->require_intact(); }

 private:
  void add(const Feedback& feedback, i64 capacity, flow::Block& prologue) {
    flow::Block& main = script_.main;
    const auto input = std::ranges::find(ports_.inputs, feedback.input.name, &TensorInfo::name) - ports_.inputs.begin();
    const auto output = std::ranges::find(ports_.outputs, feedback.output, &TensorInfo::name) - ports_.outputs.begin();
    const auto origin = std::make_shared<const Origin>(feedback.output, "State");
    const Variable next = main.results[output];
    const auto spare_position = static_cast<int>(ports_.inputs.size());
    const Variable spare = main.parameters.emplace_back(script_.add_variable());
    // Open sizes without a name would otherwise be symbols of their own in the spare.
    for (std::size_t axis = 0; axis < ports_.inputs[input].shape.value().size(); ++axis) {
      Dim& dim = ports_.inputs[input].shape.value()[axis];
      if (!dim.size && dim.name.empty()) dim.name = fmt::format("{}[{}]", feedback.input.name, axis);
    }
    ports_.inputs.push_back(ports_.inputs[input]);
    ports_.inputs.back().name = feedback.spare;
    std::vector<Variable> operands{main.parameters[input], next};
    if (feedback.axis) {
      const auto axis = static_cast<i64>(*feedback.axis);
      const Variable past = std::exchange(main.parameters[input], script_.add_variable());
      const Variable length = main.parameters.emplace_back(script_.add_variable());
      operands = {main.parameters[input], next, spare, length};
      ports_.inputs[input].shape.value()[axis] = ports_.inputs[spare_position].shape.value()[axis] = {capacity};
      // With one name, equal lengths are one symbol.
      ports_.inputs.push_back({feedback.length_before, DType::UInt8, {{{std::nullopt, "(length)"}, {0}}}});
      const auto filled = [axis](Graph& graph, const Operands& in) {
        FUSILE_ASSERT(graph.sizes().is_at_most(in[1]->size(0), in[0]->size(axis)));
        return flow::Values{ops::narrow(*in[0], axis, 0, in[1]->size(0))};
      };
      prologue.statements.push_back({origin, {main.parameters[input], length}, {past}, flow::Operation{filled}});

      main.results.push_back(script_.add_operation(main, origin, {next}, [axis](Graph& graph, const Operands& in) {
        return ops::broadcast_to(ops::scalar(graph, DType::UInt8, 0), {in[0]->size(axis), 0});
      }));
      ports_.outputs.push_back({feedback.length_after, DType::UInt8});
      script_.outputs.push_back({feedback.length_after});
    } else {
      const std::vector<Variable> log{script_.add_variable(), script_.add_variable()};
      const auto trace = [](Graph&, const Operands& in) { return undo_log(*in[0], *in[1]); };
      main.statements.push_back({origin, operands, log, flow::Operation{trace}});
      main.results.insert(main.results.end(), log.begin(), log.end());
      ports_.outputs.insert(ports_.outputs.end(),
                            {{feedback.written_offsets, DType::Int64}, {feedback.old_elements, feedback.input.dtype}});
      script_.outputs.insert(script_.outputs.end(), {{feedback.written_offsets}, {feedback.old_elements}});
    }
    main.results[output] = script_.add_operation(
        main, origin, std::move(operands), [feedback](Graph&, const Operands& in) { return store(feedback, in); });
    script_.outputs[output].donor = spare_position;
    buffers_[output] = {static_cast<int>(input), feedback.axis.has_value()};
  }

  struct Buffer {
    int input = 0;
    bool grows = false;
  };

  std::shared_ptr<const Source> source_;
  flow::Script script_;
  /// By the position of the output.
  std::map<std::size_t, Buffer> buffers_;
};

/// For a source that can be redeclared. Its buffers stay as they are.
class RedeclarableState final : public StatefulSource, public Redeclarable {
 public:
  RedeclarableState(const std::shared_ptr<const Source>& source, std::vector<TensorInfo> inputs,
                    const std::vector<Feedback>& kept, i64 capacity)
      : StatefulSource(source, std::move(inputs), kept, capacity),
        inner_(dynamic_cast<const Redeclarable&>(*source)),
        kept_(kept),
        capacity_(capacity) {}

  [[nodiscard]] const Initializers& overridable() const override { return inner_.overridable(); }

  [[nodiscard]] std::shared_ptr<const Source> redeclared(std::span<const TensorInfo> inputs) const override {
    std::vector<TensorInfo> declared(inputs.begin(), inputs.end());
    for (const Feedback& feedback : kept_) declared.push_back(feedback.input);
    const std::shared_ptr<const Source> source = inner_.redeclared(declared);
    return with_buffers(source, source->inputs(), kept_, capacity_);
  }

 private:
  const Redeclarable& inner_;
  std::vector<Feedback> kept_;
  i64 capacity_;
};

}  // namespace

std::shared_ptr<const Source> with_buffers(std::shared_ptr<const Source> source, std::vector<TensorInfo> inputs,
                                           const std::vector<Feedback>& kept, i64 capacity) {
  if (dynamic_cast<const Redeclarable*>(source.get()) != nullptr)
    return std::make_shared<RedeclarableState>(source, std::move(inputs), kept, capacity);
  return std::make_shared<StatefulSource>(std::move(source), std::move(inputs), kept, capacity);
}

}  // namespace fusile
