// The work of a tile for one vector of four lanes. The variables of `Work` are such vectors.
#pragma once

#include "backend/gpu/loops.h"
#include "backend/gpu/steps.h"
#include "backend/webgpu/dialect.h"
#include "backend/webgpu/machine.h"

namespace fusile::webgpu {

/// A place along some axes, which may lie beyond their points.
struct Along {
  std::vector<int> axes;
  Expr position;
};

/// Does the work for four neighbouring points of one line, whose `quad.position` counts in fours. Points beyond either
/// extent are left out, and their outputs stay as they are.
void write_quad(Scope& scope, const Along& line, const Along& quad, const Work& work);

}  // namespace fusile::webgpu
