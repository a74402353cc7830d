// Writes the steps of a walk in WGSL, where a vector has four lanes. The variables of `Work` are such vectors.
#pragma once

#include "backend/gpu/steps.h"
#include "backend/webgpu/schedule.h"

namespace fusile::webgpu {

/// In steps of four points where that makes vector accesses, and else of one.
Walk choose_walk(const Nest& nest, std::vector<int> axes, const Work& work);

/// A place along some axes, which may lie beyond their points.
struct Along {
  std::vector<int> axes;
  Expr position;
};

/// Does the work for four neighbouring points of one line, whose `quad.position` counts in fours. Points beyond either
/// extent are left out, and their outputs stay as they are.
void write_quad(Scope& scope, const Along& line, const Along& quad, const Work& work);

}  // namespace fusile::webgpu
