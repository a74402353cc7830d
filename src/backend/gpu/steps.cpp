#include "backend/gpu/steps.h"

#include <algorithm>
#include <array>

#include "backend/gpu/loops.h"
#include "nest/axis_roles.h"
#include "nest/term_tests.h"

namespace fusile {
namespace {

/// Reads the lanes of a load, and makes them an input of `work`.
void write_vector_load(Scope& scope, TermId id, int width, int sharing, Work& work) {
  const DType dtype = scope.dialect().lane_type(scope.nest().terms[id].dtype);
  const std::string value = read_lanes(scope, id, width);
  const Work::Lanes lanes{.name = scope.code().fresh(fmt::format("v{}", id)), .dtype = dtype, .sharing = sharing};
  scope.code().line("{} = {};", scope.dialect().constant_of({dtype, width}, lanes.name), value);
  work.inputs[id] = lanes;
  // Copied whole, the vector is not waited for until it is used.
  if (const auto output = work.outputs.find(id);
      sharing == 1 && output != work.outputs.end() && output->second.dtype == lanes.dtype) {
    scope.code().line("{} = {};", output->second.name, lanes.name);
    work.outputs.erase(output);
  }
}

/// Runs a reduction for all lanes, and makes them an input of `work`.
void write_vector_loop(Scope& scope, const Walk& walk, const Expr& step, Work trip, Work& work) {
  const TermId id = trip.reductions.front().term;
  const Term& loop = scope.nest().terms[id];
  for (auto& [input, lanes] : trip.inputs) lanes = work.inputs.at(input);
  scope.hoist(loop.operands, loop.bound | set_of(walk.axes));
  work.inputs[id] = start_lanes(scope, id, walk.width);
  trip.reductions.front().value = work.inputs[id].name + "[lane]";
  scope.loop(loop.bound, [&](const Scope& inside) { write_step(inside, walk, step, trip); });
}

bool is_cast(const Nest& nest, TermId id, DType from, DType to) {
  const Term& term = nest.terms[id];
  return term.kind == TermKind::Apply && term.op == Op::Cast && term.dtype == to &&
         nest.terms[term.operands[0]].dtype == from;
}

/// Casts whole vectors of the inputs to float32, where the language has a better way for that.
void widen_inputs(Scope& scope, int width, Work& work) {
  const Nest& nest = scope.nest();
  const std::vector<bool> needed = terms_of(nest, work);
  for (TermId id = 0; id < std::ssize(needed); ++id) {
    if (!needed[id] || work.inputs.contains(id) || !applies(nest.terms[id], Op::Cast)) continue;
    const auto input = work.inputs.find(nest.terms[id].operands[0]);
    if (input == work.inputs.end() || !is_cast(nest, id, input->second.dtype, DType::Float32)) continue;
    const auto& [narrow, dtype, sharing] = input->second;
    const std::optional<std::string> function = scope.dialect().vector_cast(dtype, DType::Float32);
    if (!function) continue;
    const std::string name = scope.code().fresh(fmt::format("v{}", id));
    scope.code().line("{} = {}({});", scope.dialect().constant_of({DType::Float32, width / sharing}, name), *function,
                      narrow);
    work.inputs[id] = {name, DType::Float32, sharing};
  }
}

/// Collects the lanes of terms in the loop over the lanes, to be used as whole vectors after it.
class Staging {
 public:
  Staging(Scope& scope, int width, const Work& work) : scope_(scope), width_(width), work_(work) {}

  /// The float32 term that becomes the term `id` in a 16-bit `dtype` by rounding, if there is one.
  [[nodiscard]] TermId unrounded(TermId id, DType dtype) const {
    const Nest& nest = scope_.nest();
    if (!is_half(dtype) || !scope_.dialect().vector_cast(DType::Float32, dtype)) return kNoTerm;
    if (nest.terms[id].dtype == DType::Float32) return id;
    return !work_.inputs.contains(id) && is_cast(nest, id, DType::Float32, dtype) ? nest.terms[id].operands[0]
                                                                                  : kNoTerm;
  }

  /// An expression for the vector. Lanes are rounded to 16 bits in pairs.
  std::string vector_of(TermId id, DType dtype) {
    const TermId wide = unrounded(id, dtype);
    if (wide == kNoTerm) return collect(id);
    return fmt::format("{}({})", scope_.dialect().vector_cast(DType::Float32, dtype).value_or(""), collect(wide));
  }

  void write_lane(Scope& inside) const {
    for (const auto& [id, name] : vectors_) inside.code().line("{}[lane] = {};", name, inside.value(id));
  }

 private:
  std::string collect(TermId id) {
    const auto [vector, is_new] = vectors_.try_emplace(id);
    if (is_new) {
      const DType dtype = scope_.dialect().lane_type(scope_.nest().terms[id].dtype);
      vector->second = scope_.declare_variable({dtype, width_}, "out");
    }
    return vector->second;
  }

  Scope& scope_;
  int width_;
  const Work& work_;
  std::map<TermId, std::string> vectors_;
};

}  // namespace

Work::Lanes start_lanes(Scope& scope, TermId reduction, int width) {
  const DType dtype = scope.nest().terms[reduction].dtype;
  const std::vector identities(width, scope.start(reduction).value);
  const std::string name = scope.code().fresh(identities.front() + "_lanes");
  scope.code().line("{} = {};", scope.dialect().variable_of({dtype, width}, name, {}),
                    scope.dialect().vector(dtype, identities));
  return {name, dtype};
}

void write_lane(Scope& scope, const std::string& lane, const Work& work) {
  const Nest& nest = scope.nest();
  const Dialect& dialect = scope.dialect();
  for (const auto& [id, input] : work.inputs) {
    const std::string element = input.sharing == 1 ? lane : fmt::format("{} / {}", lane, input.sharing);
    scope.give(id, dialect.cast(fmt::format("{}[{}]", input.name, element), input.dtype, nest.terms[id].dtype));
  }
  for (const auto& [id, output] : work.outputs) {
    scope.code().line("{}[{}] = {};", output.name, lane,
                      dialect.cast(scope.value(id), nest.terms[id].dtype, output.dtype));
  }
  for (const Scope::Accumulator& accumulator : work.reductions) scope.accumulate(accumulator);
  for (auto position = work.stores.begin(); position != work.stores.end(); ++position) {
    const Store& store = nest.stores[*position];
    const DType dtype = nest.terms[store.value].dtype;
    if (!starts_pair(nest, *position) || std::ranges::count(work.stores, *position + 1) == 0 || dtype == DType::Bool) {
      scope.store(store);
      continue;
    }
    const std::array halves{scope.value(store.value), scope.value(nest.stores[*++position].value)};
    scope.code().append(
        dialect.store_vector(store.tensor, {dtype, 2}, scope.offset(store.offset), dialect.vector(dtype, halves)));
  }
}

void write_step(Scope scope, const Walk& walk, const Expr& step, const Work& work) {
  const Nest& nest = scope.nest();
  Code& code = scope.code();
  scope.bind(walk.axes, step * walk.width);
  if (walk.width == 1) {
    write_lane(scope, "0", work);
    return;
  }

  const LaneAnalysis lanes(nest, walk, work);
  for (const TermId id : lanes.uniform) scope.value(id);
  Work rest = work;
  for (const auto& [id, elements] : lanes.elements) write_vector_load(scope, id, elements, walk.width / elements, rest);
  for (const auto& [id, trip] : lanes.vector_loops) write_vector_loop(scope, walk, step, trip, rest);
  if (rest.roots(nest).empty()) return;
  widen_inputs(scope, walk.width, rest);

  Staging staging(scope, walk.width, work);
  std::map<int, std::string> stored;
  for (const int position : lanes.vector_stores) {
    const TermId value = nest.stores[position].value;
    stored[position] = staging.vector_of(value, nest.terms[value].dtype);
    std::erase(rest.stores, position);
  }
  std::map<std::string, std::string> rounded;
  std::erase_if(rest.outputs, [&](const auto& output) {
    const auto& [id, destination] = output;
    if (staging.unrounded(id, destination.dtype) == kNoTerm) return false;
    rounded[destination.name] = staging.vector_of(id, destination.dtype);
    return true;
  });

  write_unrolled(scope, Lane, "lane", walk.width, [&](Scope& inside, const Expr& lane) {
    inside.bind(walk.axes, (step * walk.width) + lane);
    for (const TermId id : lanes.uniform) inside.give(id, scope.value(id));
    write_lane(inside, "lane", rest);
    staging.write_lane(inside);
  });

  for (const auto& [name, vector] : rounded) code.line("{} = {};", name, vector);
  for (const auto& [position, vector] : stored) {
    const Store& store = nest.stores[position];
    const ValueType type{nest.terms[store.value].dtype, walk.width};
    code.append(scope.dialect().store_vector(store.tensor, type, scope.offset(store.offset), vector));
  }
}

std::vector<TermId> vector_loads(const Nest& nest, const Walk& walk, const Work& work) {
  std::vector<TermId> loads;
  if (walk.width > 1) {
    for (const auto& [id, elements] : LaneAnalysis(nest, walk, work).elements) {
      if (elements == walk.width) loads.push_back(id);
    }
  } else {
    const std::vector<bool> needed = terms_of(nest, work);
    for (TermId id = 0; id < std::ssize(needed); ++id) {
      const Term& term = nest.terms[id];
      const auto moves = [&](int axis) { return contains(term.free, index_bit(axis)); };
      if (needed[id] && term.kind == TermKind::Load && !work.inputs.contains(id) &&
          std::ranges::any_of(walk.axes, moves)) {
        loads.push_back(id);
      }
    }
  }
  std::erase_if(loads, [&](TermId id) { return holds_loop(nest, id); });
  return loads;
}

std::map<TermId, int> vector_loads_with_sharing(const Nest& nest, const Walk& walk, const Work& work) {
  std::map<TermId, int> loads;
  for (const TermId id : vector_loads(nest, walk, work)) loads[id] = 1;
  if (walk.width == 1) return loads;
  for (const auto& [id, elements] : LaneAnalysis(nest, walk, work).elements) {
    if (!holds_loop(nest, id)) loads[id] = walk.width / elements;
  }
  return loads;
}

std::vector<TermId> uniform_loads(const Nest& nest, const Walk& walk, const Work& work) {
  if (walk.width == 1) return {};
  std::vector<TermId> loads = LaneAnalysis(nest, walk, work).uniform;
  std::erase_if(loads, [&](TermId id) {
    return nest.terms[id].kind != TermKind::Load || !nest.dependencies(nest.terms[id]).empty();
  });
  return loads;
}

bool is_read_only(const Task& task, TermId load) {
  const std::vector<bool> needed = needed_terms(task.nest, std::span(&load, 1));
  for (TermId id = 0; id <= load; ++id) {
    const Term& term = task.nest.terms[id];
    // A position may write its fault, which is never read-only.
    if (needed[id] && term.tensor >= 0 && !task.kernel.buffers[term.tensor].read_only) return false;
  }
  return true;
}

std::string read_lanes(Scope& scope, TermId id, int width, Reading reading) {
  const Term& load = scope.nest().terms[id];
  std::vector<std::string> on_chip;
  while (std::ssize(on_chip) < width) {
    std::optional<std::string> lane = scope.read_on_chip(load, static_cast<int>(on_chip.size()));
    if (!lane) break;
    on_chip.push_back(*std::move(lane));
  }
  if (!on_chip.empty()) return scope.dialect().vector(scope.dialect().lane_type(load.dtype), on_chip);
  const std::string offset = scope.offset(load.index);
  const std::string guard = load.operands.empty() ? "" : scope.value(load.operands[0]);
  return scope.dialect().load_vector(load.tensor, {load.dtype, width}, offset, guard, reading);
}

}  // namespace fusile
