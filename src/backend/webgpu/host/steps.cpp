#include "backend/webgpu/host/steps.h"

#include "backend/webgpu/dialect.h"
#include "backend/webgpu/host/bindings.h"
#include "support/text.h"

namespace fusile::webgpu {
namespace {

void write_lane(Scope& scope, int lane, const Work& work) {
  const Nest& nest = scope.nest();
  for (const auto& [id, input] : work.inputs) {
    scope.give(id, cast(fmt::format("{}[{}]", input.name, lane), input.dtype, nest.terms[id].dtype));
  }
  for (const auto& [id, output] : work.outputs) {
    scope.code().line("{}[{}] = {};", output.name, lane, cast(scope.value(id), nest.terms[id].dtype, output.dtype));
  }
  for (const Scope::Accumulator& accumulator : work.reductions) scope.accumulate(accumulator);
  for (const int position : work.stores) scope.store(nest.stores[position]);
}

/// Reads the lanes of a load, and makes them an input of `work`.
void write_vector_load(Scope& scope, TermId id, Work& work) {
  const Term& load = scope.nest().terms[id];
  const std::string offset = scope.offset(load.index);
  const std::string guard = load.operands.empty() ? "" : scope.value(load.operands[0]);
  const std::string name = scope.code().fresh(fmt::format("v{}", id));
  scope.code().line("let {} = {};", name, call_load(load.tensor, kQuad, offset, guard));
  work.inputs[id] = {name, load.dtype};
  if (const auto output = work.outputs.find(id); output != work.outputs.end() && output->second.dtype == load.dtype) {
    scope.code().line("{} = {};", output->second.name, name);
    work.outputs.erase(output);
  }
}

}  // namespace

Walk choose_walk(const Nest& nest, std::vector<int> axes, const Work& work) {
  Walk walk = plan_walk(nest, std::move(axes), work, kQuad, kQuad * sizeof(i64));
  return walk.width == kQuad ? walk : Walk{.axes = walk.axes, .steps = walk.steps * walk.width};
}

void write_step(Scope scope, const Walk& walk, const Expr& step, const Work& work) {
  const Nest& nest = scope.nest();
  scope.bind(walk.axes, step * walk.width);
  if (walk.width == 1) {
    write_lane(scope, 0, work);
    return;
  }
  const LaneAnalysis lanes(nest, walk, work);
  for (const TermId id : lanes.uniform) scope.value(id);
  Work rest = work;
  for (const auto& [id, elements] : lanes.elements) {
    if (elements == kQuad) write_vector_load(scope, id, rest);
  }
  for (const int position : lanes.vector_stores) std::erase(rest.stores, position);

  std::map<int, std::vector<std::string>> stored;
  for (int lane = 0; lane < kQuad; ++lane) {
    Scope inside = scope;
    inside.bind(walk.axes, (step * kQuad) + lane);
    for (const TermId id : lanes.uniform) inside.give(id, scope.value(id));
    write_lane(inside, lane, rest);
    for (const int position : lanes.vector_stores)
      stored[position].push_back(inside.value(nest.stores[position].value));
  }
  for (const auto& [position, values] : stored) {
    const Store& store = nest.stores[position];
    const std::string vector = fmt::format("{}({})", vector_type(nest.terms[store.value].dtype), join(values));
    scope.code().append(call_store(store.tensor, kQuad, scope.offset(store.offset), vector));
  }
}

void write_quad(Scope& scope, const Along& line, const Along& quad, const Work& work) {
  const Nest& nest = scope.nest();
  const Expr lines = nest.extent(set_of(line.axes));
  const Expr points = nest.extent(set_of(quad.axes));
  if (const std::optional<Expr> quads = exact_div(points, kQuad)) {
    write_within(scope, {{line.position, lines}, {quad.position, *quads}}, [&](Scope& inside) {
      inside.bind(line.axes, line.position);
      write_step(inside, {quad.axes, kQuad, *quads}, quad.position, work);
    });
    return;
  }
  for (int lane = 0; lane < std::min<i64>(kQuad, points.bounds().max); ++lane) {
    const Expr point = (quad.position * kQuad) + lane;
    write_within(scope, {{line.position, lines}, {point, points}}, [&](Scope& inside) {
      inside.bind(line.axes, line.position);
      inside.bind(quad.axes, point);
      write_lane(inside, lane, work);
    });
  }
}

}  // namespace fusile::webgpu
