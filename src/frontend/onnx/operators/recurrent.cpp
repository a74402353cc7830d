// RNN, GRU and LSTM. The inputs of all steps are projected at once, and a loop for each direction does the rest.
#include <algorithm>
#include <array>
#include <cctype>

#include "frontend/onnx/expansion.h"
#include "frontend/onnx/operators.h"
#include "ops/ops.h"

namespace fusile::onnx {
namespace {

using namespace ops;
using flow::kAbsent;
using flow::Operands;

enum class Cell : std::uint8_t { Simple, Gru, Lstm };

struct ActivationKind {
  std::string_view name;
  /// The defaults of the parameters that it takes.
  std::optional<double> alpha;
  std::optional<double> beta;
  Value (*apply)(Value x, double alpha, double beta);
};

constexpr auto kActivations = std::to_array<ActivationKind>({
    {"relu", {}, {}, [](Value x, double, double) { return relu(x); }},
    {"tanh", {}, {}, [](Value x, double, double) { return tanh(x); }},
    {"sigmoid", {}, {}, [](Value x, double, double) { return sigmoid(x); }},
    {"affine", 1, 0, [](Value x, double alpha, double beta) { return (x * alpha) + beta; }},
    {"leakyrelu", 0.01, {}, [](Value x, double alpha, double) { return leaky_relu(x, alpha); }},
    {"thresholdedrelu", 1, {}, [](Value x, double alpha, double) { return where(less(x, alpha), 0, x); }},
    {"scaledtanh", 1, 1, [](Value x, double alpha, double beta) { return tanh(x * beta) * alpha; }},
    {"hardsigmoid", 0.2, 0.5, hard_sigmoid},
    {"elu", 1, {}, [](Value x, double alpha, double) { return elu(x, alpha); }},
    {"softsign", {}, {}, [](Value x, double, double) { return x / (abs(x) + 1); }},
    {"softplus", {}, {}, [](Value x, double, double) { return softplus(x); }},
});

struct Activation {
  const ActivationKind* kind;
  double alpha;
  double beta;

  Value operator()(Value x) const { return kind->apply(x, alpha, beta); }
};

/// For all directions. Each takes the next alpha and the next beta if it has such a parameter.
std::vector<Activation> read_activations(Call& call, const std::vector<std::string>& defaults, int directions) {
  std::vector<std::string> names;
  for (int direction = 0; direction < directions; ++direction)
    names.insert(names.end(), defaults.begin(), defaults.end());
  const std::size_t count = names.size();
  if (call.has("activations")) names = call.texts("activations");
  // The schema's own default for RNN lists two, also for one direction.
  if (names.size() < count) fail("expected {} activations, got {}", count, names.size());
  const auto parameters = [&](std::string_view name) {
    return [list = call.has(name) ? call.reals(name) : std::vector<float>(),
            next = std::size_t{0}](std::optional<double> fallback) mutable {
      return fallback && next < list.size() ? list[next++] : fallback.value_or(0);
    };
  };
  auto next_alpha = parameters("activation_alpha");
  auto next_beta = parameters("activation_beta");
  std::vector<Activation> activations;
  for (const std::string& name : std::span(names).first(count)) {
    const auto* kind = std::ranges::find_if(kActivations, [&](const ActivationKind& candidate) {
      return std::ranges::equal(name, candidate.name, [](unsigned char a, char b) { return std::tolower(a) == b; });
    });
    if (kind == kActivations.end()) fail("the activation \"{}\" is not supported", name);
    activations.push_back({kind, next_alpha(kind->alpha), next_beta(kind->beta)});
  }
  return activations;
}

/// One direction of a node.
struct Layer {
  Cell cell = Cell::Simple;
  int gates = 1;
  int directions = 1;
  int direction = 0;
  bool is_backwards = false;
  bool is_batch_first = false;
  /// GRU's linear_before_reset, and LSTM's input_forget.
  bool resets_product = false;
  bool couples_gates = false;
  std::optional<i64> hidden_size;
  std::optional<double> clip;
  std::vector<Activation> activations;

  /// This direction's part of an input whose shape must be [directions, `shape`…].
  [[nodiscard]] Value own_part(Value x, Shape shape, std::string_view name) const {
    shape.insert(shape.begin(), directions);
    if (!x.sizes().is_equal(x.shape(), shape)) {
      fail("{} must have the shape {}, but has {}", name, x.sizes().describe(shape), x.sizes().describe(x.shape()));
    }
    return squeeze(narrow(x, 0, direction, 1), {0});
  }

  [[nodiscard]] Value time_first(Value x) const {
    if (x.rank() != 3) fail("expected a tensor of rank 3, got the shape {}", x.sizes().describe(x.shape()));
    return is_batch_first ? transpose(x, {1, 0, 2}) : x;
  }

  [[nodiscard]] Value in_order(Value steps) const { return is_backwards ? flip(steps, 0) : steps; }
  [[nodiscard]] Expr width(Value recurrence) const { return hidden_size ? *hidden_size : recurrence.size(-1); }

  [[nodiscard]] Value activate(std::size_t which, Value x) const {
    return activations[which](clip ? ops::clip(x, -*clip, *clip) : x);
  }
};

Value gate_of(Value all, i64 axis, int gate, const Expr& width) { return narrow(all, axis, width * gate, width); }

/// [steps, batch, gates × width], with every bias that can be added before the loop. Operands: X, W, R, B.
Value project(const Layer& layer, const Operands& in) {
  const Value x = layer.time_first(*in[0]);
  const Expr width = layer.width(*in[2]);
  const Expr all = width * layer.gates;
  Value projected = widen(matmul(layer.in_order(x), transpose(layer.own_part(*in[1], {all, x.size(2)}, "W"), {1, 0})));
  if (!in[3]) return projected;
  const Value biases = widen(layer.own_part(*in[3], {all * 2}, "B"));
  Value recurrent = narrow(biases, 0, all, layer.resets_product ? all - width : all);
  if (layer.resets_product) recurrent = pad(recurrent, {{0, width}}, scalar_like(recurrent, 0));
  return projected + (narrow(biases, 0, 0, all) + recurrent);
}

/// The states after one step. Operands: the projected input, R, B or P, and the states.
Values step(const Layer& layer, const Operands& in) {
  const Value h = *in[3];
  const Expr width = h.size(1);
  const auto recurrent = [&](int gate, Value state) {
    return widen(matmul(cast(state, in[1]->dtype()), transpose(gate_of(*in[1], 0, gate, width), {1, 0})));
  };
  const auto input = [&](int gate) { return gate_of(*in[0], 1, gate, width); };
  const auto sum = [&](int gate) { return input(gate) + recurrent(gate, h); };
  if (layer.cell == Cell::Simple) return {layer.activate(0, sum(0))};
  if (layer.cell == Cell::Gru) {
    const Value update = layer.activate(0, sum(0));
    const Value reset = layer.activate(0, sum(1));
    Value memory = recurrent(2, layer.resets_product ? h : reset * h);
    if (layer.resets_product) memory = reset * (in[2] ? memory + gate_of(*in[2], 0, 5, width) : memory);
    return {((1 - update) * layer.activate(1, input(2) + memory)) + (update * h)};
  }
  const auto gate = [&](int number, Value cell) {
    return layer.activate(0, in[2] ? sum(number) + (gate_of(*in[2], 0, number, width) * cell) : sum(number));
  };
  const Value admitted = gate(0, *in[4]);
  const Value kept = layer.couples_gates ? 1 - admitted : gate(2, *in[4]);
  const Value cell = (kept * *in[4]) + (admitted * layer.activate(1, sum(3)));
  return {gate(1, cell) * layer.activations[2](cell), cell};
}

/// Returns the last states and then the stack of outputs, in the order of the steps and in float32 at least.
Variables add_direction(Expansion& node, const Layer& layer) {
  const Variable x = node.input(0);
  const Variable all_recurrence = node.input(2);
  const Variable lengths = node.optional_input(4);
  const bool is_lstm = layer.cell == Cell::Lstm;
  const Variable projected = node.add({x, node.input(1), all_recurrence, node.optional_input(3)},
                                      [layer](Graph&, const Operands& in) { return project(layer, in); });
  const Variable recurrence = node.add({all_recurrence}, [layer](Graph&, const Operands& in) {
    return layer.own_part(*in[0], {layer.width(*in[0]) * layer.gates, layer.width(*in[0])}, "R");
  });
  Variable extra = is_lstm || layer.resets_product ? node.optional_input(is_lstm ? 7 : 3) : kAbsent;
  if (extra != kAbsent) {
    extra = node.add({extra, all_recurrence}, [layer, is_lstm](Graph&, const Operands& in) {
      return widen(layer.own_part(*in[0], {layer.width(*in[1]) * (is_lstm ? 3 : 6)}, is_lstm ? "P" : "B"));
    });
  }

  flow::Loop loop{.carried = is_lstm ? 2U : 1U, .rows = {std::nullopt}};
  flow::Block& body = loop.body;
  body.parameters = {node.add_variable()};
  Variables operands{
      node.add({projected}, [](Graph& graph, const Operands& in) { return from_size(graph, in[0]->size(0)); }),
      kAbsent};
  for (std::size_t state = 0; state < loop.carried; ++state) {
    const auto first_state = [layer](Graph&, const Operands& in) {
      const Shape shape{in[1]->size(1), layer.width(*in[2])};
      if (!in[0]) return broadcast_to(scalar_like(*in[1], 0), shape);
      return widen(layer.own_part(layer.time_first(*in[0]), shape, "an initial state"));
    };
    operands.push_back(node.add({node.optional_input(5 + state), projected, all_recurrence}, first_state));
    body.parameters.push_back(node.add_variable());
  }
  const Variables states(body.parameters.begin() + 1, body.parameters.end());
  operands.push_back(projected);
  Variables cell_operands{body.parameters.emplace_back(node.add_variable()), recurrence, extra};
  cell_operands.insert(cell_operands.end(), states.begin(), states.end());
  body.results =
      node.add(body, cell_operands, flow::Operation{[layer](Graph&, const Operands& in) { return step(layer, in); }},
               states.size());
  body.results.push_back(body.results.front());

  if (lengths != kAbsent) {
    // Past a sequence's end its states stay, and its outputs are zero. Going backwards, those steps come first.
    operands.push_back(node.add({lengths, projected}, [layer](Graph& graph, const Operands& in) {
      const Value limits = reshape(cast(*in[0], DType::Int64), {in[1]->size(1), 1});
      return less(layer.in_order(iota(graph, {in[1]->size(0), 1, 1})), limits);
    }));
    const Variable is_inside = body.parameters.emplace_back(node.add_variable());
    for (std::size_t i = 0; i < body.results.size(); ++i) {
      const auto choose = [](Graph&, const Operands& in) { return where(*in[0], *in[1], in[2] ? Operand(*in[2]) : 0); };
      body.results[i] = node.add(body, {is_inside, body.results[i], i < states.size() ? states[i] : kAbsent}, choose);
    }
  }
  body.results.insert(body.results.begin(), kAbsent);
  return node.add(std::move(operands), std::move(loop), states.size() + 1);
}

Layer read_layer(Call& call, Cell cell) {
  enum class Way : std::uint8_t { Forward, Reverse, Both };
  const Way way = call.choice<Way>(
      "direction", {{"forward", Way::Forward}, {"reverse", Way::Reverse}, {"bidirectional", Way::Both}});
  Layer layer{.cell = cell,
              .directions = way == Way::Both ? 2 : 1,
              .is_backwards = way == Way::Reverse,
              .is_batch_first = call.flag("layout"),
              .resets_product = cell == Cell::Gru && call.flag("linear_before_reset"),
              .couples_gates = cell == Cell::Lstm && call.flag("input_forget")};
  if (call.has("hidden_size")) layer.hidden_size = std::clamp<i64>(call.integer("hidden_size"), -1, kMaxSize);
  if (call.has("clip")) layer.clip = call.real("clip");
  std::vector<std::string> defaults{"Tanh"};
  if (cell != Cell::Simple) defaults.insert(defaults.begin(), "Sigmoid");
  if (cell == Cell::Lstm) defaults.emplace_back("Tanh");
  if (cell != Cell::Simple) layer.gates = cell == Cell::Gru ? 3 : 4;
  layer.activations = read_activations(call, defaults, layer.directions);
  return layer;
}

template <Cell kCell>
Variables expand_recurrent(Expansion& node) {
  const Layer first = read_layer(node.call(), kCell);
  std::vector<Variables> directions{add_direction(node, first)};
  Layer second = first;
  if (first.directions == 2) {
    second.direction = 1;
    second.is_backwards = true;
    second.activations.erase(second.activations.begin(),
                             second.activations.begin() + (std::ssize(first.activations) / 2));
    directions.push_back(add_direction(node, second));
  }
  Variables outputs;
  const std::size_t count = directions.front().size();
  for (std::size_t output = 0; output < count; ++output) {
    // The stack comes last from a loop, and first from the node. X lends its type.
    Variables operands{node.input(0)};
    for (const Variables& results : directions) operands.push_back(results[(output + count - 1) % count]);
    outputs.push_back(node.add(operands, [first, second, is_stack = output == 0](Graph&, const Operands& in) {
      Values parts;
      for (std::size_t i = 1; i < in.size(); ++i) {
        parts.push_back(expand_dims(is_stack ? (i == 1 ? first : second).in_order(*in[i]) : *in[i], {-3}));
      }
      const Value joined = cast(concat(parts, -3), in[0]->dtype());
      return first.is_batch_first ? move_axis(joined, -2, 0) : joined;
    }));
  }
  return outputs;
}

}  // namespace

const Operators kRecurrentOperators{
    {"GRU", 7, 3, 6, expand_recurrent<Cell::Gru>},
    {"LSTM", 7, 3, 8, expand_recurrent<Cell::Lstm>},
    {"RNN", 7, 3, 6, expand_recurrent<Cell::Simple>},
};

}  // namespace fusile::onnx
