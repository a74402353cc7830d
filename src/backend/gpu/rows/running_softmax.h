// An online softmax: one thread's max, and its sums relative to the max so far.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "backend/gpu/rows/streamed_rows.h"
#include "backend/gpu/walk.h"

namespace fusile {

class RunningSoftmax {
 public:
  /// `variables` has the accumulators of the max and of the sums, by term. A step has `width` lanes.
  RunningSoftmax(const Scope& scope, OnlineMax online, std::map<TermId, std::string> variables, int width);

  /// Where a step must put the lanes of x.
  [[nodiscard]] const Work::Lanes& elements() const { return elements_; }
  /// Adds those in. `write_step` writes further work for the same step.
  void add(const Scope& scope, const std::function<void(const Work&)>& write_step) const;

  /// Makes the sums relative to the max of the whole row, which `join_max` puts in the place of the thread's.
  void follow_row(const Scope& scope, const std::function<void()>& join_max) const;

 private:
  [[nodiscard]] const std::string& max() const { return variables_.at(online_.max); }
  [[nodiscard]] std::string weight(const Scope& scope, const std::string& x, const std::string& shift) const;
  [[nodiscard]] std::string zero(const Scope& scope, const std::string& stem) const;
  [[nodiscard]] std::string update(const Scope& scope, const std::string& variable, Op op,
                                   const std::string& value) const;
  void take_row_sum_if_risen(const Scope& scope, const std::string& earlier, const std::string& later,
                             const std::string& scale) const;

  OnlineMax online_;
  std::map<TermId, std::string> variables_;
  DType dtype_;
  int width_;
  Work::Lanes elements_;
};

}  // namespace fusile
