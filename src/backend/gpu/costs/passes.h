// Counts what the threads of a part do as they pass over their points: instructions, cache traffic and waits.
#pragma once

#include "backend/gpu/costs/access.h"
#include "backend/gpu/costs/demand.h"
#include "backend/gpu/machine.h"
#include "backend/gpu/rows/sliding_windows.h"
#include "backend/gpu/team.h"

namespace fusile {

/// Some axes, the outermost first, of which a thread takes `lanes` neighbouring points at a time.
struct Course {
  std::vector<int> axes;
  int lanes = 1;
};

/// The terms and stores that a thread evaluates at each point. Those marked in `given` are in its registers.
struct Chores {
  std::vector<TermId> roots;
  std::vector<int> stores;
  std::vector<bool> given;
};

/// How the rows are dealt out: a team goes through the points of each, and takes `turns` of them.
struct Dealing {
  Course rows;
  Team team;
  int threads = kBlockThreads;
  int turns = 1;
  /// Whether threads trade the loads that lie across their stores, so that those use whole sectors too.
  bool transposes = false;
  /// Set if the turns are a run of windows, which share their terms.
  const SlidingWindows* windows = nullptr;
};

/// Where the loads of a pass find their rows. Those that will be `Held` in registers are all read at once.
enum class Source : std::uint8_t { Anew, Held, Registers, Cache, MemoryAgain };

/// The loads that `chores` make outside any loop.
std::vector<TermId> loads_of(const SizedNest& sized, const Chores& chores);

/// As `plan_walk`: the lanes that make most accesses vector accesses.
Course widest_course(const SizedNest& sized, const Machine& machine, std::vector<int> axes, const Chores& chores);

class PassCounter {
 public:
  PassCounter(const SizedNest& sized, const Machine& machine, Dealing dealing);

  /// Each team passes over `steps`.
  void add_pass(const Course& steps, const Chores& chores, Source source = Source::Anew);
  /// Work of each thread that no term shows.
  void add_instructions(double instructions) { instructions_ += instructions; }
  /// Each team joins so many partial results, so many times.
  void add_joins(int results, double times = 1);
  void hold_registers(double registers) { held_registers_ += registers; }

  [[nodiscard]] Demand demand() const;

 private:
  /// A pass, or a serial loop within it.
  struct Loop;

  void count_terms(const Loop& pass, std::span<const TermId> roots, const std::vector<bool>& given);
  void count_inner_loop(const Loop& outer, TermId id, const std::vector<bool>& given);
  void count_access(const Loop& loop, const Access& access, double times, bool is_store);
  [[nodiscard]] double instructions_of(const Term& term) const;
  [[nodiscard]] int teams() const { return dealing_.threads / dealing_.team.size; }

  const SizedNest& sized_;
  const Nest& nest_;
  int warp_;
  Dealing dealing_;
  /// Whether functions need only be as exact as 16 bits.
  bool takes_shortcuts_;
  /// Of one thread, or for the lines of one warp.
  double instructions_ = 0;
  double lines_ = 0;
  double waiting_ = 0;
  double held_registers_ = 0;
  double loaded_registers_ = 0;
  /// Its `l2_bytes` are those of one block.
  Demand demand_;
};

}  // namespace fusile
