#include "backend/cuda/walk.h"

#include <algorithm>

#include "backend/cuda/dialect.h"

namespace fusile::cuda {
namespace {

std::vector<bool> terms_of(const Nest& nest, const Work& work) {
  std::vector<bool> given(nest.terms.size());
  for (const auto& [id, lanes] : work.inputs) given[id] = true;
  return terms_in_reach(nest, work.roots(nest), given);
}

/// How the terms and the stores of some work behave across the lanes of a step.
struct LaneAnalysis {
  LaneAnalysis(const Nest& nest, const Walk& walk, const Work& work);

  /// The terms that the work needs, and that are the same in all lanes.
  std::vector<TermId> uniform;
  std::vector<TermId> vector_loads;
  std::vector<int> vector_stores;
  /// Of the vector accesses.
  int largest_element = 0;
  /// Whether each lane has a serial loop of its own.
  bool has_loops = false;
};

LaneAnalysis::LaneAnalysis(const Nest& nest, const Walk& walk, const Work& work) {
  const Expr lane = Expr::index(Lane, walk.width);
  const std::map<int, Expr> point = point_at(nest, walk.axes, (Expr::index(Row, walk.steps) * walk.width) + lane);
  IndexSet axes = 0;
  for (const int axis : walk.axes) axes |= index_bit(axis);

  std::vector<bool> varies(nest.terms.size());
  const auto has_lane = [](const Expr& expr) { return contains(expr.indices(), index_bit(Lane)); };
  const auto is_vector = [&](const Expr& offset, DType dtype) {
    const Expr first = offset - lane;
    if (has_lane(first) || !exact_div(first, walk.width)) return false;
    largest_element = std::max(largest_element, static_cast<int>(bytes_of(dtype)));
    return true;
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
      if (term.kind == TermKind::Load && varies[id] && is_vector(index, term.dtype)) vector_loads.push_back(id);
    }
    if (!varies[id]) uniform.push_back(id);
  }
  for (const int position : work.stores) {
    const Store& store = nest.stores[position];
    if (!depends_on_lane({.index = store.offset}) &&
        is_vector(substitute(store.offset, point), nest.terms[store.value].dtype)) {
      vector_stores.push_back(position);
    }
  }
}

/// The scalar part of the work, for one lane. `staged` has the vectors of the stores that are written afterwards.
void write_lane(Scope& scope, const std::string& lane, const Work& work, const std::map<int, std::string>& staged) {
  const Nest& nest = scope.nest();
  for (const auto& [id, input] : work.inputs) {
    scope.give(id, cast(fmt::format("{}[{}]", input.name, lane), input.dtype, nest.terms[id].dtype));
  }
  for (const auto& [id, output] : work.outputs) {
    scope.code().line("{}[{}] = {};", output.name, lane, cast(scope.value(id), nest.terms[id].dtype, output.dtype));
  }
  for (const Scope::Accumulator& accumulator : work.reductions) scope.accumulate(accumulator);
  for (const int position : work.stores) {
    if (const auto vector = staged.find(position); vector != staged.end()) {
      scope.code().line("{}[{}] = {};", vector->second, lane, scope.value(nest.stores[position].value));
    } else {
      scope.store(nest.stores[position]);
    }
  }
}

/// Reads the lanes of a load, and makes them an input of `work`.
void write_vector_load(Scope& scope, TermId id, int width, Work& work) {
  const Term& load = scope.nest().terms[id];
  const std::string type = vector_type(stored_type(load.dtype), width);
  std::string value = fmt::format("load<{}>(&{}[{}])", width, buffer_name(load.tensor), scope.index(load.index));
  if (!load.operands.empty()) value = dialect().guarded(scope.value(load.operands[0]), value, type + "{}");

  const Work::Lanes lanes{.name = scope.code().fresh(fmt::format("v{}", id)),
                          .dtype = load.dtype == DType::Bool ? DType::UInt8 : load.dtype};
  scope.code().line("const {} {} = {};", type, lanes.name, value);
  work.inputs[id] = lanes;
  // Copied whole, the vector is not waited for until it is used.
  if (const auto output = work.outputs.find(id); output != work.outputs.end() && output->second.dtype == lanes.dtype) {
    scope.code().line("{} = {};", output->second.name, lanes.name);
    work.outputs.erase(output);
  }
}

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

Walk plan_walk(const Nest& nest, std::vector<int> axes, const Work& work, int max_width) {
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
    if (lanes.has_loops || vectors < most_vectors || lanes.largest_element * width > kVectorBytes) break;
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
    write_lane(scope, "0", work, {});
    return;
  }

  const LaneAnalysis lanes(nest, walk, work);
  for (const TermId id : lanes.uniform) scope.value(id);
  Work rest = work;
  for (const TermId id : lanes.vector_loads) write_vector_load(scope, id, walk.width, rest);
  if (rest.roots(nest).empty()) return;
  std::map<int, std::string> staged;
  for (const int position : lanes.vector_stores) {
    staged[position] = code.fresh("out");
    code.line("{} {};", vector_type(stored_type(nest.terms[nest.stores[position].value].dtype), walk.width),
              staged[position]);
  }

  code.line("#pragma unroll");
  code.open("for (i32 lane = 0; lane < {}; lane++)", walk.width);
  Scope inside = scope;
  inside.bind(walk.axes, (step * walk.width) + inside.adopt_index(Lane, walk.width, {"lane"}));
  for (const TermId id : lanes.uniform) inside.give(id, scope.value(id));
  write_lane(inside, "lane", rest, staged);
  code.close();

  for (const auto& [position, vector] : staged) {
    const Store& store = nest.stores[position];
    code.line("store(&{}[{}], {});", buffer_name(store.tensor), scope.index(store.offset), vector);
  }
}

}  // namespace fusile::cuda
