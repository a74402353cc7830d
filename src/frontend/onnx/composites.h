// Operators that the user has defined.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "frontend/onnx/call.h"

namespace fusile::onnx {

struct Composite {
  std::function<Values(Graph&, std::span<const std::optional<Value>> inputs, const AttributeMap&)> expand;
};

/// By "domain.OpType", or by "OpType" in the standard domain.
using Composites = std::map<std::string, std::shared_ptr<const Composite>, std::less<>>;

/// Sets `NodeProto::composite`, in subgraphs and in the bodies of functions too.
void attach_composites(ModelProto& model, const Composites& composites);

Values import_composite(Call& call);

}  // namespace fusile::onnx
