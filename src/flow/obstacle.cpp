#include "flow/obstacle.h"

#include "support/error.h"

namespace fusile::flow {

Explanation explanation_of(Obstacle obstacle) {
  constexpr std::string_view kFoldHint =
      "count the trips by a size, keep the shapes, and use only elementwise work, gathers, reductions and products";
  switch (obstacle) {
    case Obstacle::SizeFromData:
      return {"a size depends on data, so the host must read it first",
              "keep the shape fixed with a mask, or make the size a constant"};
    case Obstacle::CostlyArms:
      return {"a branch on data has more than a little elementwise work, so only the arm that is taken runs",
              "to fuse across it, compute both arms and choose with `where`"};
    case Obstacle::FailingArm:
      return {"an arm of a branch on data would fail for these sizes", "nothing: it fails only if it is taken"};
    case Obstacle::DifferentArms:
      return {"the arms of a branch on data give different shapes", "pad the results to one shape"};
    case Obstacle::OpenTrips: return {"the number of a loop's trips is no constant", kFoldHint};
    case Obstacle::LongLoop: return {"a loop is too long to unroll", kFoldHint};
    case Obstacle::OpenList:
      return {"the host handles a sequence that one graph does not see whole", "stack the items into one tensor"};
    case Obstacle::FurtherSize:
      return {"a further size from data has variants of its own", "nothing: it costs no wait"};
    case Obstacle::RaggedParts:
      return {"the host joins many parts whose sizes depend on data", "select from all parts at once"};
  }
  FUSILE_UNREACHABLE();
}

}  // namespace fusile::flow
