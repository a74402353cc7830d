// The planner's cache must give what pricing anew gives, above all for layers that are nearly alike.
#include "fusion/group_cache.h"

#include "backend/cpu/cost_model.h"
#include "backend/cpu/host.h"
#include "fusion/planner.h"
#include "graph_fixture.h"
#include "nest/kernel.h"
#include "support/text.h"

namespace fusile::test {
namespace {

struct Layer {
  double scale = 0.0;
  i64 first_row = 0;
  i64 softmax_axis = 1;
  Reducer reducer = Reducer::Sum;
  bool has_constant_weights = true;
  bool swaps_operands = false;
  bool reads_twice = false;
  bool is_column_major = false;
};

class GroupCacheTest : public GraphFixture {
 protected:
  ops::Value add_layer(ops::Value x, const Layer& layer) {
    const auto weights = layer.has_constant_weights ? constant({8, 8}, {1.0 * graph.size(), 2}) : input({8, 8});
    const auto rows = ops::slice(input({9, 8}), 0, layer.first_row, layer.first_row + 8);
    const auto product = ops::matmul(x, add(Op::Neg, {weights}));
    if (layer.is_column_major) graph.set_layout(product.id, {1, 0});
    const auto other = ops::take(rows, input({8}, {0}, DType::Int64), 0) * layer.scale;
    const auto totals = ops::reduce(product, layer.reducer, {1});
    const auto difference = (layer.swaps_operands ? other - product : product - other) + totals;
    return ops::softmax(difference * (layer.reads_twice ? product : other), {layer.softmax_axis});
  }

  static std::string text_of(const std::variant<Group, Refusal>& answer) {
    const auto* group = std::get_if<Group>(&answer);
    if (group == nullptr) return std::string(explanation_of(std::get<Refusal>(answer)).reason);
    return fmt::format("{} from {} to {} in {} us\n{}", join(group->nodes), join(group->inputs), join(group->outputs),
                       group->estimate.us, to_string(Kernel{.nests = group->nests}));
  }

  /// Asks for each short run of nodes, with one output and with two. Returns the share of the answers that were known.
  [[nodiscard]] double compare_all_runs() const {
    const std::vector<Placement> placements = place_nodes(graph);
    const Target target = cpu::host_target(2);
    const std::vector<TensorFacts> tensors = tensors_of(graph, placements);
    cpu::CostModel costs;
    const PlanningContext context{graph, placements, tensors, {target, {}}, costs};
    GroupCache cache(context);
    std::vector<NodeId> run;
    double asked = 0;
    for (NodeId last = 0; last < graph.size(); ++last) {
      if (!needs_kernel(graph[last], placements[last])) continue;
      run.push_back(last);
      for (i64 length = 1; length <= std::min<i64>(6, std::ssize(run)); ++length) {
        const std::vector<NodeId> nodes(run.end() - length, run.end());
        std::vector<std::vector<NodeId>> choices{{last}};
        if (length > 1) choices.push_back({nodes.front(), last});
        for (const std::vector<NodeId>& outputs : choices) {
          EXPECT_EQ(text_of(cache.group(nodes, outputs)), text_of(make_group(context, nodes, outputs)));
          ++asked;
        }
      }
    }
    return static_cast<double>(cache.hits()) / asked;
  }
};

TEST_F(GroupCacheTest, LayersWithOtherWeightsArePricedOnce) {
  ops::Value x = input({8, 8});
  for (int layer = 0; layer < 10; ++layer) x = add_layer(x, {});
  output(x);
  EXPECT_GT(compare_all_runs(), 0.8);
}

TEST_F(GroupCacheTest, LayersThatDifferInOneThingAreNotConfused) {
  ops::Value x = input({8, 8});
  for (const Layer& layer : std::vector<Layer>{{.scale = -0.0},
                                               {.scale = 2},
                                               {.first_row = 1},
                                               {.softmax_axis = 0},
                                               {.reducer = Reducer::Max},
                                               {.has_constant_weights = false},
                                               {.swaps_operands = true},
                                               {.reads_twice = true},
                                               {.is_column_major = true}}) {
    x = add_layer(add_layer(x, {}), layer);
  }
  output(x);
  EXPECT_GT(compare_all_runs(), 0.5);
}

}  // namespace
}  // namespace fusile::test
