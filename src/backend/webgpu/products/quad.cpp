#include "backend/webgpu/products/quad.h"

namespace fusile::webgpu {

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
      write_lane(inside, std::to_string(lane), work);
    });
  }
}

}  // namespace fusile::webgpu
