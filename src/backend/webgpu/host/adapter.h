#pragma once

#include <string>
#include <vector>

#include "backend/webgpu/abilities.h"
#include "backend/webgpu/host/api.h"

namespace fusile::webgpu {

struct Adapter {
  AdapterObject* handle = nullptr;
  /// "webgpu:N".
  std::string name;
  int ordinal = 0;
  std::string description;
  /// Why it cannot be used, or empty.
  std::string obstacle;
  /// What its device is asked for.
  Limits limits;
  std::vector<Feature> features;
  Abilities abilities;
};

/// Cards first, and software last. Throws if there is none.
const std::vector<Adapter>& adapters();

}  // namespace fusile::webgpu
