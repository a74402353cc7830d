// The table of operators. Each family lists its own in one file under onnx/operators.
#pragma once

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

  std::string_view op_type;
  /// The row holds from this opset on, until a row of the same operator with a later one.
  int since;
  int min_inputs;
  int max_inputs;
  std::variant<Value (*)(Call&), Values (*)(Call&), Expand> import;
  std::string_view domain = {};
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

std::span<const Operator> elementwise_operators();
std::span<const Operator> activation_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> matrix_operators();
std::span<const Operator> quantized_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> control_flow_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> window_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> random_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> detection_operators();
std::span<const Operator> linear_attention_operators();
std::span<const Operator> fused_operators();
std::span<const Operator> fused_attention_operators();

}  // namespace fusile::onnx
