// The table of operators. Each family lists its own in one file under onnx/operators.
#pragma once

#include <initializer_list>
#include <limits>
#include <span>
#include <string_view>
#include <variant>

#include "frontend/onnx/call.h"

namespace fusile::onnx {

/// The newest standard opset whose definitions the table follows.
inline constexpr i64 kNewestOpset = 29;
inline constexpr int kAnyNumber = std::numeric_limits<int>::max();

class Expansion;

struct Operator {
  /// For what is more than one operation: writes the node's statements, and returns the variables of its outputs.
  using Expand = std::vector<int> (*)(Expansion&);

  /// An output that is an input with some elements replaced, and that a caller may give the same array for.
  struct Alias {
    std::size_t output;
    std::size_t input;
  };

  std::string_view op_type;
  /// The row holds from this opset on, until a row of the same operator with a later one.
  int since;
  int min_inputs;
  int max_inputs;
  std::variant<Value (*)(Call&), Values (*)(Call&), Expand> import;
  std::string_view domain = {};
  std::span<const Alias> aliases = {};
};

/// Null if the operator is not supported in the model's opset.
const Operator* find_operator(const NodeProto& node, const Opsets& opsets);

/// Throws one Error that lists every unsupported operator, or else names a node with the wrong number of inputs.
void check_operators(const ModelProto& model);

/// The domain of ONNX Runtime's own operators.
inline constexpr std::string_view kMicrosoft = "com.microsoft";

/// With the window and the groups that the attributes of a Conv give.
Value convolve(Call& call, Value x, Value weights);
/// Those that fused operators begin with.
Value import_conv(Call& call);
Value import_gemm(Call& call);
/// Of ONNX Runtime's attention operators: the scale, and the queries, keys and values from an input and its weights.
std::optional<double> nonzero_scale_of(Call& call);
Values project_to_three(Call& call);

using Operators = std::initializer_list<Operator>;

extern const Operators kElementwiseOperators;
extern const Operators kActivationOperators;
extern const Operators kGeneratorOperators;
extern const Operators kShapeOperators;
extern const Operators kIndexingOperators;
extern const Operators kReductionOperators;
extern const Operators kNormalizationOperators;
extern const Operators kMatrixOperators;
extern const Operators kQuantizedOperators;
extern const Operators kAttentionOperators;
extern const Operators kControlFlowOperators;
extern const Operators kRecurrentOperators;
extern const Operators kWindowOperators;
extern const Operators kResizeOperators;
extern const Operators kSignalOperators;
extern const Operators kSequenceOperators;
extern const Operators kRandomOperators;
extern const Operators kSelectionOperators;
extern const Operators kDetectionOperators;
extern const Operators kLinearAttentionOperators;
extern const Operators kExpertOperators;
extern const Operators kFusedOperators;
extern const Operators kFusedAttentionOperators;
extern const Operators kPackedAttentionOperators;

}  // namespace fusile::onnx
