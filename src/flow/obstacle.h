// Why a statement ends a section, and so all fusion.
#pragma once

#include <cstdint>
#include <string_view>

namespace fusile::flow {

enum class Obstacle : std::uint8_t {
  SizeFromData,
  CostlyArms,
  FailingArm,
  DifferentArms,
  OpenTrips,
  LongLoop,
  OpenList,
  FurtherSize,
  RaggedParts
};

struct Explanation {
  std::string_view reason;
  std::string_view hint;
};

Explanation explanation_of(Obstacle obstacle);

}  // namespace fusile::flow
