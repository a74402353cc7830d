// Operators and rewrites of your own. docs/extending.md has the details.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "fusile/graph.h"

namespace fusile {

using Attribute =
    std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>, Array>;
using NamedAttributes = std::map<std::string, Attribute, std::less<>>;

/// Writes an ONNX operator in the builder's operations, and returns its outputs. An omitted input is absent.
using Composite = std::function<std::vector<Value>(
    GraphBuilder& builder, const std::vector<std::optional<Value>>& inputs, const NamedAttributes& attributes)>;

/// Sees each primitive's result, after those of its operands. It may return a value of the same type and shape, to be
/// used in its place.
using Pass = std::function<std::optional<Value>(GraphBuilder& builder, const Value& value)>;

/// For `Options::extensions`. The functions run whenever a variant is compiled, on the thread that needs it.
struct Extensions {
  /// By "domain.OpType", or by "OpType" in the standard domain. One takes the place of a built-in operator.
  std::map<std::string, Composite, std::less<>> composites;
  /// In order, before Fusile's own.
  std::vector<Pass> passes;
};

// What a pass can ask of a value.

/// Such as "tanh", "dot" or "input": the name in the text of a GraphBuilder.
FUSILE_API std::string primitive_of(const Value& value);
FUSILE_API std::vector<Value> operands_of(const Value& value);
/// The name of the model's node that it came from.
FUSILE_API std::string origin_of(const Value& value);
/// The number in all elements of a constant, or of a broadcast of one.
FUSILE_API std::optional<double> number_of(const Value& value);

}  // namespace fusile
