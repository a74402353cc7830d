// The way from a traced graph to a program.
#pragma once

#include <memory>

#include "fusile/model.h"
#include "fusion/planner.h"
#include "runtime/program.h"

namespace fusile {

struct Compiled {
  Graph graph;
  Plan plan;
  Program program;
};

std::shared_ptr<const Compiled> compile(const Graph& traced, const std::shared_ptr<const Backend>& backend,
                                        const Options& options);

}  // namespace fusile
