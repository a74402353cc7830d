// The graph of primitives: one node type, one result per node, operands always before their users.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "fusile/array.h"
#include "graph/primitives.h"
#include "symbolic/size_env.h"

namespace fusile {

using NodeId = int;

inline constexpr int kMaxRank = 12;

struct Type {
  DType dtype = DType::Float32;
  Shape shape;

  bool operator==(const Type&) const = default;
  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
};

/// Of Input: the position among the graph's inputs.
struct InputPosition {
  int position = 0;
  bool operator==(const InputPosition&) const = default;
};

/// Of Constant. Small literals compare by content, and large ones by address, so that weights are never read.
struct Literal {
  Array array;
  bool operator==(const Literal& other) const;
  [[nodiscard]] bool is_small() const;
};

/// Of Sizes: the elements in row-major order.
struct SizeList {
  std::vector<Expr> values;
  bool operator==(const SizeList&) const = default;
};

/// Of Iota and Concat.
struct Axis {
  int axis = 0;
  bool operator==(const Axis&) const = default;
};

/// Of Transpose: axis `i` of the result is axis `axes[i]` of the operand.
struct Permutation {
  std::vector<int> axes;
  bool operator==(const Permutation&) const = default;
};

/// Of Slice, SetSlice and Pad: position `i` of the smaller tensor is position `starts + i * steps` of the larger, on
/// each axis. A slice may step backwards. A pad steps by more than one for interior padding, and never crops.
struct Strided {
  std::vector<Expr> starts;
  std::vector<i64> steps;
  bool operator==(const Strided&) const = default;
};

/// Of Gather, whose operands are the data and then integer index tensors of the result's shape. Axis `i` of the data
/// follows axis `result_axes[i]` of the result or, for `kIndexed`, is addressed by the next index operand. A negative
/// index counts from the end. One out of range is clamped, and makes the run fail.
///
/// Of Scatter and ScatterReduce, whose operands are the data, the updates and then the index tensors: the updates stand
/// for the result.
struct GatherAxes {
  static constexpr int kIndexed = -1;
  std::vector<int> result_axes;
  /// Of ScatterReduce. It finds no position.
  std::optional<Reducer> reducer;
  bool operator==(const GatherAxes&) const = default;
};

/// Of Reduce. The axes are ascending, and stay in the result with size 1.
/// Of Scan, which has one axis, finds no position, and takes no 16-bit float.
/// Of Segment, which has one axis and finds no position.
struct Reduction {
  Reducer reducer = Reducer::Sum;
  std::vector<int> axes;
  bool operator==(const Reduction&) const = default;
};

/// Of WindowReduce, with an entry for every axis. Windows lie wholly inside the operand: pad it first.
struct Window {
  Reducer reducer = Reducer::Sum;
  std::vector<Expr> sizes;
  std::vector<i64> strides;
  std::vector<i64> dilations;
  bool operator==(const Window&) const = default;
};

/// How a product treats its operands.
enum class Multiplication : std::uint8_t {
  Plain,
  Widening,  ///< Operands of a 16-bit float give a float32 result, and 8-bit integers of either sign an int32.
  TFloat32,  ///< float32 operands may be rounded to 11 significant bits.
};

/// Of Dot. The result has the batch axes, then the other axes of the left operand, then those of the right.
struct DotAxes {
  std::vector<int> left_batch;
  std::vector<int> right_batch;
  std::vector<int> left_contracted;
  std::vector<int> right_contracted;
  Multiplication multiplication = Multiplication::Plain;
  bool operator==(const DotAxes&) const = default;
};

/// Of Convolution, with an entry for each spatial axis: [N, C, spatial…] with [O, C / groups, window…] gives
/// [N, O, spatial…]. Windows lie wholly inside the operand: pad it first.
struct ConvolutionSteps {
  std::vector<i64> strides;
  std::vector<i64> dilations;
  i64 groups = 1;
  Multiplication multiplication = Multiplication::Plain;
  bool operator==(const ConvolutionSteps&) const = default;
};

/// Of Fft: a discrete Fourier transform along the last axis, without any scale. The operands are the real and the
/// imaginary parts, float32 or float64. A complex result has its two parts along a further axis.
enum class FftKind : std::uint8_t {
  Forward,   ///< [n] to [n, 2], or to [n + 1, 2]: a spectrum is periodic, so the last bin then repeats the first.
  Inverse,   ///< The same, with the positive exponent.
  FromReal,  ///< Forward, of one operand: [n] to [n / 2 + 1, 2].
  ToReal,    ///< Its inverse: [n / 2 + 1] to [n].
};

/// The axis of a tensor that has a slice for each step of a fold.
struct StepAxis {
  int axis = 0;
  bool is_reversed = false;

  bool operator==(const StepAxis&) const = default;
};

class Graph;

/// Of Fold. Both graphs have the sizes of the one around them, and its operands as their first inputs.
struct FoldSteps {
  /// At least one.
  Expr count;
  /// The id of a size symbol that is kept free, so that kernels can count the steps in it.
  int counter = 0;
  /// For each operand. Of one that has an axis, a step sees only its own slice, without that axis.
  std::vector<std::optional<StepAxis>> scanned;
  /// Gives the first states.
  std::shared_ptr<const Graph> start;
  /// Also takes the states and the number of the step, an int64. It gives the next states, and then slices to stack.
  std::shared_ptr<const Graph> step;

  bool operator==(const FoldSteps&) const = default;
};

/// Of FoldResult: the last value of a state, or a stack of slices. The node may give those elements any shape.
struct FoldOutput {
  /// Among the outputs of the step.
  int position = 0;
  StepAxis stacked;

  bool operator==(const FoldOutput&) const = default;
};

using Attributes =
    std::variant<std::monostate, InputPosition, Literal, SizeList, Axis, Permutation, Strided, GatherAxes, Reduction,
                 Window, DotAxes, ConvolutionSteps, FftKind, FoldSteps, FoldOutput>;

/// The operator of the user's model that a node came from.
struct Origin {
  std::string name;
  std::string op_type;
  /// The nodes that share this very origin repeat earlier work, so that none of it need be stored. They are not merged
  /// with their equals, and become one kernel where the device allows it.
  bool stays_on_chip = false;
  /// Whether its nodes carry gradients back.
  bool is_backward = false;
};

struct Node {
  Op op = Op::Input;
  std::vector<NodeId> operands;
  Attributes attributes;
  /// `Graph::add` infers what it can. The caller gives the dtype of an Input, a Cast and a Bitcast, and the shape of
  /// an Input, Sizes, Iota, Reshape, Broadcast, Slice, Pad and Fft, and both of a FoldResult.
  Type type;
  std::shared_ptr<const Origin> origin;
  /// If the result is stored: its axes from the outermost in memory to the innermost. Empty for row-major.
  std::vector<int> layout;

  template <typename T>
  [[nodiscard]] const T& get() const {
    return std::get<T>(attributes);
  }
};

struct NamedNode {
  std::string name;
  NodeId node = 0;
};

class Graph {
 public:
  explicit Graph(std::shared_ptr<SizeEnv> sizes) : sizes_(std::move(sizes)) {}

  /// Checks the node against its primitive's type rule, completes its type and appends it. A node without an origin
  /// gets the current one. References to earlier nodes do not survive the call.
  NodeId add(Node node);
  NodeId add_input(std::string name, Type type);
  void add_output(std::string name, NodeId node, std::optional<int> donor = std::nullopt);

  /// The origin of the nodes that are added from now on.
  void set_origin(std::shared_ptr<const Origin> origin) { origin_ = std::move(origin); }
  [[nodiscard]] const std::shared_ptr<const Origin>& origin() const { return origin_; }
  void set_layout(NodeId id, std::vector<int> layout) { nodes_.at(id).layout = std::move(layout); }

  [[nodiscard]] const Node& operator[](NodeId id) const { return nodes_[id]; }
  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  [[nodiscard]] const std::vector<NamedNode>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<NamedNode>& outputs() const { return outputs_; }
  /// The position of the input whose memory the caller may also give for output number `output`.
  [[nodiscard]] std::optional<int> donor(std::size_t output) const { return donors_[output]; }

  /// Shared by a graph and all graphs rewritten from it.
  [[nodiscard]] SizeEnv& sizes() const { return *sizes_; }
  [[nodiscard]] const std::shared_ptr<SizeEnv>& shared_sizes() const { return sizes_; }

  /// Set while a graph is traced whose sizes may depend on data. It gives the elements of an integer node that only a
  /// run can compute, and nothing for any other.
  std::function<std::optional<std::vector<Expr>>(NodeId)> size_reader;

 private:
  std::shared_ptr<SizeEnv> sizes_;
  std::vector<Node> nodes_;
  std::vector<NamedNode> inputs_;
  std::vector<NamedNode> outputs_;
  std::vector<std::optional<int>> donors_;
  std::shared_ptr<const Origin> origin_;
};

/// The name of the node's origin, or failing that its primitive's.
std::string display_name(const Node& node);

/// The node's origin, if that stays on chip.
const Origin* on_chip_origin(const Node& node);

/// Of any primitive that has one.
std::optional<Reducer> reducer_of(const Node& node);

/// Of a Dot or a Convolution.
Multiplication multiplication_of(const Node& node);

/// Of a GroupedDot: whether it is the gradient for the groups' matrices.
inline bool sums_rows_of_groups(const Node& node) { return node.get<DotAxes>().left_contracted.front() == 0; }

/// Of a Gather, a Scatter or a ScatterReduce.
std::span<const NodeId> index_operands(const Node& node);

}  // namespace fusile
