#include "support/min_cut.h"

#include <algorithm>
#include <limits>

namespace fusile {

void FlowNetwork::add_edge(int from, int to, double cost) {
  edges_from_[from].push_back(edges_.size());
  edges_.push_back({to, cost});
  edges_from_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

std::vector<int> FlowNetwork::distances_to(int sink) const {
  std::vector<int> distances(edges_from_.size(), -1);
  distances[sink] = 0;
  std::vector reached{sink};
  for (std::size_t next = 0; next < reached.size(); ++next) {
    for (const std::size_t edge : edges_from_[reached[next]]) {
      const int from = edges_[edge].to;
      if (edges_[edge ^ 1U].room <= 0 || distances[from] >= 0) continue;
      distances[from] = distances[reached[next]] + 1;
      reached.push_back(from);
    }
  }
  return distances;
}

void FlowNetwork::fill_shortest_paths(int source, int sink, std::vector<int> distances) {
  std::vector<std::size_t> tried(edges_from_.size());
  std::vector<std::size_t> path;
  while (distances[source] >= 0) {
    const int at = path.empty() ? source : edges_[path.back()].to;
    if (at == sink) {
      double flow = std::numeric_limits<double>::infinity();
      for (const std::size_t edge : path) flow = std::min(flow, edges_[edge].room);
      for (const std::size_t edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1U].room += flow;
      }
      path.clear();
    } else if (tried[at] == edges_from_[at].size()) {
      distances[at] = -1;
      if (!path.empty()) path.pop_back();
    } else if (const std::size_t edge = edges_from_[at][tried[at]];
               edges_[edge].room > 0 && distances[edges_[edge].to] == distances[at] - 1) {
      path.push_back(edge);
    } else {
      ++tried[at];
    }
  }
}

std::vector<bool> FlowNetwork::sink_side(int source, int sink) && {
  std::vector<int> distances = distances_to(sink);
  for (; distances[source] >= 0; distances = distances_to(sink)) fill_shortest_paths(source, sink, distances);
  std::vector<bool> side(distances.size());
  for (std::size_t vertex = 0; vertex < side.size(); ++vertex) side[vertex] = distances[vertex] >= 0;
  return side;
}

}  // namespace fusile
