#include "runtime/dependencies.h"

#include <algorithm>
#include <cstdint>
#include <functional>

namespace fusile {
namespace {

/// Of the launches before a given one.
class LaunchSet {
 public:
  explicit LaunchSet(int end) : words_(ceil_divide(end, kWordBits)) {}

  [[nodiscard]] bool contains(int launch) const { return (words_[launch / kWordBits] & bit_of(launch)) != 0; }
  void add(int launch) { words_[launch / kWordBits] |= bit_of(launch); }
  void add(const LaunchSet& earlier) {
    for (std::size_t word = 0; word < earlier.words_.size(); ++word) words_[word] |= earlier.words_[word];
  }

 private:
  static constexpr int kWordBits = 64;
  static std::uint64_t bit_of(int launch) { return std::uint64_t{1} << static_cast<unsigned>(launch % kWordBits); }

  std::vector<std::uint64_t> words_;
};

/// Who has used a place, from its last writer on.
struct Users {
  int writer = -1;
  std::vector<int> readers;
};

}  // namespace

std::vector<std::vector<int>> find_predecessors(std::span<const Launch> launches, std::span<const int> places) {
  std::vector<Users> users(places.size());
  std::vector<LaunchSet> ancestors;
  std::vector<std::vector<int>> predecessors(launches.size());
  for (int step = 0; step < std::ssize(launches); ++step) {
    const Launch& launch = launches[step];
    std::vector<int> conflicts;
    for (std::size_t slot = 0; slot < launch.tensors.size(); ++slot) {
      Users& place = users[places[launch.tensors[slot]]];
      if (place.writer >= 0) conflicts.push_back(place.writer);
      if (launch.kernel.buffers[slot].written) {
        conflicts.insert(conflicts.end(), place.readers.begin(), place.readers.end());
        place = {.writer = step};
      } else {
        place.readers.push_back(step);
      }
    }
    // The latest come first, since only a later launch can make waiting for an earlier one needless.
    std::ranges::sort(conflicts, std::greater{});
    LaunchSet awaited(step);
    for (const int earlier : conflicts) {
      if (earlier == step || awaited.contains(earlier)) continue;
      predecessors[step].push_back(earlier);
      awaited.add(earlier);
      awaited.add(ancestors[earlier]);
    }
    ancestors.push_back(std::move(awaited));
  }
  return predecessors;
}

}  // namespace fusile
