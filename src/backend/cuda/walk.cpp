#include "backend/cuda/walk.h"

#include <algorithm>
#include <array>

#include "backend/cuda/dialect.h"
#include "fusion/axis_roles.h"
#include "fusion/term_tests.h"

namespace fusile::cuda {
namespace {

std::vector<bool> terms_of(const Nest& nest, const Work& work) {
  std::vector<bool> given(nest.terms.size());
  for (const auto& [id, lanes] : work.inputs) given[id] = true;
  return terms_in_reach(nest, work.roots(nest), given);
}

/// The neighbouring lanes that seem to read the same element of an integer tensor.
int lanes_sharing(const Nest& nest, const Walk& walk, TermId load) {
  constexpr int kMostCodesPerWord = 32;
  const Term& term = nest.terms[load];
  // Beside a gather, the integers may be its indices, and those had better be known to be uniform.
  if (!is_integer(term.dtype) || bits_of(term.dtype) > 32 || nest.count(TermKind::Position) > 0) return 1;
  const Expr points = walk.steps * walk.width;
  const auto offset_at = [&](i64 point) { return substitute(term.index, point_at(nest, walk.axes, point)); };
  for (int sharing = 1; sharing <= kMostCodesPerWord && sharing < points.bounds().max; sharing *= 2) {
    const Expr moved = offset_at(sharing) - offset_at(0);
    if (moved != 0) return moved == 1 ? std::min(sharing, walk.width) : 1;
  }
  return 1;
}

/// How the terms and the stores of some work behave across the lanes of a step.
struct LaneAnalysis {
  LaneAnalysis(const Nest& nest, const Walk& walk, const Work& work);

  /// The terms that the work needs, and that are the same in all lanes.
  std::vector<TermId> uniform;
  std::vector<TermId> vector_loads;
  /// For each of those, its elements in one step.
  std::map<TermId, int> elements;
  std::vector<int> vector_stores;
  /// Whether each lane has a serial loop of its own.
  bool has_loops = false;
  /// And whether each gathers from a position of its own.
  bool has_positions = false;
};

LaneAnalysis::LaneAnalysis(const Nest& nest, const Walk& walk, const Work& work) {
  const Expr lane = Expr::index(Lane, walk.width);
  const std::map<int, Expr> point = point_at(nest, walk.axes, (Expr::index(Row, walk.steps) * walk.width) + lane);
  IndexSet axes = 0;
  for (const int axis : walk.axes) axes |= index_bit(axis);

  std::vector<bool> varies(nest.terms.size());
  const auto has_lane = [](const Expr& expr) { return contains(expr.indices(), index_bit(Lane)); };
  const auto is_vector = [&](const Expr& offset, int sharing = 1) {
    const Expr first = offset - floor_div(lane, sharing);
    return !has_lane(first) && exact_div(first, walk.width / sharing);
  };
  const auto depends_on_lane = [&](const Term& term) {
    return std::ranges::any_of(nest.dependencies(term), [&](TermId id) { return varies[id]; });
  };

  const std::vector<bool> needed = terms_of(nest, work);
  for (TermId id = 0; id < std::ssize(needed); ++id) {
    if (!needed[id]) continue;
    const Term& term = nest.terms[id];
    if (term.is_loop() && !work.inputs.contains(id)) {
      varies[id] = (term.free & axes) != 0;
      has_loops |= varies[id];
    } else if (work.inputs.contains(id) || depends_on_lane(term)) {
      varies[id] = true;
    } else {
      const Expr index = substitute(term.index, point);
      // A condition is the same in all lanes if it changes only between steps.
      varies[id] = has_lane(term.kind == TermKind::Condition ? floor_div(index, walk.width) : index);
      const int sharing = term.kind == TermKind::Load ? lanes_sharing(nest, walk, id) : 1;
      if (term.kind == TermKind::Load && (varies[id] || sharing > 1) && is_vector(index, sharing)) {
        varies[id] = true;
        vector_loads.push_back(id);
        elements[id] = walk.width / sharing;
      }
    }
    has_positions |= term.kind == TermKind::Position && varies[id];
    if (!varies[id]) uniform.push_back(id);
  }
  for (const int position : work.stores) {
    const Store& store = nest.stores[position];
    if (!depends_on_lane({.index = store.offset}) && is_vector(substitute(store.offset, point))) {
      vector_stores.push_back(position);
    }
  }
}

/// In bytes. A load that reads a few elements over and over, as that of a gain does beside the
/// data, is served by the cache and does not count.
i64 widest_access(const Nest& nest, const LaneAnalysis& lanes, int width) {
  // A thread checks its lanes' positions one after the other, each with a load to wait for.
  std::size_t largest = lanes.has_positions ? sizeof(i64) * width : 0;
  for (const TermId id : lanes.vector_loads) {
    const IndexSet own = nest.terms[id].free;
    const auto is_larger = [&](TermId other) {
      return nest.terms[other].free != own && contains(nest.terms[other].free, own);
    };
    if (std::ranges::none_of(lanes.vector_loads, is_larger))
      largest = std::max(largest, bytes_of(nest.terms[id].dtype, lanes.elements.at(id)));
  }
  for (const int store : lanes.vector_stores)
    largest = std::max(largest, bytes_of(nest.terms[nest.stores[store].value].dtype, width));
  return static_cast<i64>(largest);
}

/// The scalar part of the work, for one lane.
void write_lane(Scope& scope, const std::string& lane, const Work& work) {
  const Nest& nest = scope.nest();
  for (const auto& [id, input] : work.inputs) {
    const std::string element = input.sharing == 1 ? lane : fmt::format("{} / {}", lane, input.sharing);
    scope.give(id, cast(fmt::format("{}[{}]", input.name, element), input.dtype, nest.terms[id].dtype));
  }
  for (const auto& [id, output] : work.outputs) {
    scope.code().line("{}[{}] = {};", output.name, lane, cast(scope.value(id), nest.terms[id].dtype, output.dtype));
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
    scope.code().line("store(&{}[{}], {}{{{{{}, {}}}}});", buffer_name(store.tensor), scope.index(store.offset),
                      vector_type(stored_type(dtype), 2), halves[0], halves[1]);
  }
}

/// Reads the lanes of a load, and makes them an input of `work`.
void write_vector_load(Scope& scope, TermId id, int width, int sharing, Work& work) {
  const DType dtype = lane_type(scope.nest().terms[id]);
  const std::string value = read_lanes(scope, id, width);
  const Work::Lanes lanes{.name = scope.code().fresh(fmt::format("v{}", id)), .dtype = dtype, .sharing = sharing};
  scope.code().line("const {} {} = {};", vector_type(stored_type(dtype), width), lanes.name, value);
  work.inputs[id] = lanes;
  // Copied whole, the vector is not waited for until it is used.
  if (const auto output = work.outputs.find(id);
      sharing == 1 && output != work.outputs.end() && output->second.dtype == lanes.dtype) {
    scope.code().line("{} = {};", output->second.name, lanes.name);
    work.outputs.erase(output);
  }
}

bool is_cast(const Nest& nest, TermId id, DType from, DType to) {
  const Term& term = nest.terms[id];
  return term.kind == TermKind::Apply && term.op == Op::Cast && term.dtype == to &&
         nest.terms[term.operands[0]].dtype == from;
}

/// Converts whole vectors of bfloat16 inputs, which takes fewer instructions than picking out each lane.
void widen_inputs(Scope& scope, Work& work) {
  const Nest& nest = scope.nest();
  const std::vector<bool> needed = terms_of(nest, work);
  for (TermId id = 0; id < std::ssize(needed); ++id) {
    if (!needed[id] || work.inputs.contains(id) || !is_cast(nest, id, DType::BFloat16, DType::Float32)) continue;
    const auto input = work.inputs.find(nest.terms[id].operands[0]);
    if (input == work.inputs.end() || input->second.dtype != DType::BFloat16) continue;
    const std::string name = scope.code().fresh(fmt::format("v{}", id));
    scope.code().line("const auto {} = widen({});", name, input->second.name);
    work.inputs[id] = {name, DType::Float32, input->second.sharing};
  }
}

/// Collects the lanes of terms in the loop over the lanes, to be used as whole vectors after it.
class Staging {
 public:
  Staging(Scope& scope, int width, const Work& work) : scope_(scope), width_(width), work_(work) {}

  /// The float32 term that becomes the term `id` in a 16-bit `dtype` by rounding, if there is one.
  [[nodiscard]] TermId unrounded(TermId id, DType dtype) const {
    const Nest& nest = scope_.nest();
    if (!is_half(dtype)) return kNoTerm;
    if (nest.terms[id].dtype == DType::Float32) return id;
    return !work_.inputs.contains(id) && is_cast(nest, id, DType::Float32, dtype) ? nest.terms[id].operands[0]
                                                                                  : kNoTerm;
  }

  /// An expression for the vector. Lanes are rounded to 16 bits in pairs.
  std::string vector_of(TermId id, DType dtype) {
    const TermId wide = unrounded(id, dtype);
    if (wide == kNoTerm) return collect(id);
    return fmt::format("narrow<{}>({})", dialect().type(dtype), collect(wide));
  }

  void write_lane(Scope& inside) const {
    for (const auto& [id, name] : vectors_) inside.code().line("{}[lane] = {};", name, inside.value(id));
  }

 private:
  std::string collect(TermId id) {
    const auto [vector, is_new] = vectors_.try_emplace(id);
    if (is_new) {
      vector->second = scope_.code().fresh("out");
      scope_.code().line("{} {};", vector_type(stored_type(scope_.nest().terms[id].dtype), width_), vector->second);
    }
    return vector->second;
  }

  Scope& scope_;
  int width_;
  const Work& work_;
  std::map<TermId, std::string> vectors_;
};

}  // namespace

std::vector<TermId> Work::roots(const Nest& nest) const {
  std::vector<TermId> ids;
  const auto add = [&](const std::vector<TermId>& more) { ids.insert(ids.end(), more.begin(), more.end()); };
  for (const auto& [id, lanes] : outputs) ids.push_back(id);
  for (const Scope::Accumulator& accumulator : reductions) add(nest.terms[accumulator.term].operands);
  for (const int position : stores) {
    add(nest.dependencies({.operands = {nest.stores[position].value}, .index = nest.stores[position].offset}));
  }
  return ids;
}

int contiguous_axis(const Task& task, IndexSet axes, const Work& work) {
  const Nest& nest = task.nest;
  const std::vector<bool> needed = terms_of(nest, work);
  int best = -1;
  double most_votes = 0;
  for (const int axis : ids_in(axes)) {
    // Trying the first step also sees through the divisions that a reshape leaves.
    const std::vector<i64> origin(kMaxIndices);
    std::vector<i64> next = origin;
    next[axis] = 1;
    const auto is_contiguous = [&](const Expr& offset) {
      return evaluate(offset, task.typical_sizes, next) == evaluate(offset, task.typical_sizes, origin) + 1;
    };
    double votes = 0;
    for (TermId id = 0; id < std::ssize(needed); ++id) {
      const Term& term = nest.terms[id];
      if (needed[id] && term.kind == TermKind::Load && is_contiguous(term.index)) votes += task.points(term.free);
    }
    for (const int position : work.stores) {
      const Store& store = nest.stores[position];
      if (is_contiguous(store.offset)) votes += 2 * task.points(store.axes);
    }
    if (votes > 0 && votes >= most_votes) {
      best = axis;
      most_votes = votes;
    }
  }
  return best;
}

std::vector<int> order_axes(IndexSet axes, int innermost) {
  std::vector<int> order = ids_in(axes);
  std::ranges::stable_partition(order, [&](int axis) { return axis != innermost; });
  return order;
}

Walk plan_walk(const Nest& nest, std::vector<int> axes, const Work& work, int max_width, int max_bytes) {
  Walk best{.axes = std::move(axes), .steps = 1};
  for (const int axis : best.axes) best.steps = best.steps * nest.variables[axis].extent;
  const Expr points = best.steps;
  std::size_t most_vectors = 1;
  for (int width = 2; width <= max_width; width *= 2) {
    const std::optional<Expr> steps = exact_div(points, width);
    if (!steps) break;
    const Walk walk{.axes = best.axes, .width = width, .steps = *steps};
    const LaneAnalysis lanes(nest, walk, work);
    const std::size_t vectors = lanes.vector_loads.size() + lanes.vector_stores.size();
    // Beyond the widest access, the warp's accesses would have gaps.
    if (lanes.has_loops || vectors < most_vectors || widest_access(nest, lanes, width) > max_bytes) break;
    best = walk;
    most_vectors = vectors;
  }
  return best;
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
  if (rest.roots(nest).empty()) return;
  widen_inputs(scope, rest);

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

  code.line("#pragma unroll");
  code.open("for (i32 lane = 0; lane < {}; lane++)", walk.width);
  Scope inside = scope;
  inside.bind(walk.axes, (step * walk.width) + inside.adopt_index(Lane, walk.width, {"lane"}));
  for (const TermId id : lanes.uniform) inside.give(id, scope.value(id));
  write_lane(inside, "lane", rest);
  staging.write_lane(inside);
  code.close();

  for (const auto& [name, vector] : rounded) code.line("{} = {};", name, vector);
  for (const auto& [position, vector] : stored) {
    const Store& store = nest.stores[position];
    code.line("store(&{}[{}], {});", buffer_name(store.tensor), scope.index(store.offset), vector);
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

bool is_settled(const Task& task, TermId load) {
  const std::vector<bool> needed = needed_terms(task.nest, std::span(&load, 1));
  for (TermId id = 0; id <= load; ++id) {
    const Term& term = task.nest.terms[id];
    // A position may write its fault, which is never settled.
    if (needed[id] && term.tensor >= 0 && !task.kernel.buffers[term.tensor].settled) return false;
  }
  return true;
}

DType lane_type(const Term& load) { return load.dtype == DType::Bool ? DType::UInt8 : load.dtype; }

std::string read_lanes(Scope& scope, TermId id, int width, Reading reading) {
  const Term& load = scope.nest().terms[id];
  std::string value =
      fmt::format("{}<{}{}>(&{}[{}])", reading == Reading::InOrder ? "load" : "fetch", width,
                  reading == Reading::Streamed ? ", true" : "", buffer_name(load.tensor), scope.index(load.index));
  if (load.operands.empty()) return value;
  return dialect().guarded(scope.value(load.operands[0]), value, vector_type(stored_type(load.dtype), width) + "{}");
}

}  // namespace fusile::cuda
