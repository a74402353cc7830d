// The cheapest set of edges that separates two vertices, by Dinic's algorithm.
#pragma once

#include <cstddef>
#include <vector>

namespace fusile {

class FlowNetwork {
 public:
  explicit FlowNetwork(std::size_t vertices) : edges_from_(vertices) {}

  /// The cost may be infinite, but not that of a whole path from the source to the sink.
  void add_edge(int from, int to, double cost);

  /// For each vertex, whether it lies on the sink's side. Of equal cuts it takes the one that is nearest to the sink.
  std::vector<bool> sink_side(int source, int sink) &&;

 private:
  struct Edge {
    int to;
    double room;
  };

  /// In edges that have room; -1 for a vertex that has no such path.
  [[nodiscard]] std::vector<int> distances_to(int sink) const;
  void fill_shortest_paths(int source, int sink, std::vector<int> distances);

  /// Each is followed by its reverse.
  std::vector<Edge> edges_;
  std::vector<std::vector<std::size_t>> edges_from_;
};

}  // namespace fusile
