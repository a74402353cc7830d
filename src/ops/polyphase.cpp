#include "ops/polyphase.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/contractions.h"

namespace fusile::ops {
namespace {

/// Neighbouring phases of one axis whose windows are alike.
struct PhaseRun {
  i64 phases = 1;
  /// Of each phase; there may be none.
  i64 taps = 0;
  /// Of the first phase. That of each further one follows.
  i64 first_tap = 0;
  /// The q that the first tap adds the first element of the input to.
  i64 shift = 0;
};

struct PhasedAxis {
  PhasedAxis(const WindowAxis& axis, i64 taps, const Expr& input)
      : stride(axis.stride),
        period(axis.stride / std::gcd(axis.stride, axis.dilation)),
        dilation(axis.dilation / std::gcd(axis.stride, axis.dilation)),
        first(floor_div(axis.padding.low, stride)),
        skipped(axis.padding.low - (first * stride)),
        length(((input - 1) * stride) + ((taps - 1) * axis.dilation) + 1 - axis.padding.low - axis.padding.high),
        count(ceil_div(skipped + length, stride)) {
    std::vector<std::pair<i64, i64>> first_taps;  // By phase.
    first_taps.reserve(std::min(period, taps));
    for (i64 tap = 0; tap < std::min(period, taps); ++tap) first_taps.emplace_back(tap * axis.dilation % stride, tap);
    std::ranges::sort(first_taps);
    i64 next = 0;
    for (const auto& [phase, tap] : first_taps) {
      if (phase > next) runs.push_back({.phases = phase - next});
      append({.taps = ceil_divide(taps - tap, period), .first_tap = tap, .shift = tap * axis.dilation / stride});
      next = phase + 1;
    }
    if (next < stride) runs.push_back({.phases = stride - next});
  }

  void append(const PhaseRun& run) {
    const bool continues = !runs.empty() && runs.back().taps == run.taps && runs.back().shift == run.shift &&
                           runs.back().first_tap + runs.back().phases == run.first_tap;
    if (continues) {
      ++runs.back().phases;
    } else {
      runs.push_back(run);
    }
  }

  i64 stride;
  /// Between the taps of a phase: in the window, and in the input.
  i64 period;
  i64 dilation;
  /// The result is `length` of the interleaved elements, after `skipped`. Those are `count` values of q from `first`.
  Expr first;
  Expr skipped;
  Expr length;
  Expr count;
  std::vector<PhaseRun> runs;
};

class Polyphase {
 public:
  Polyphase(Value x, Value weights, const std::vector<WindowAxis>& window, i64 groups)
      : x_(x), groups_(groups), filters_(weights.size(1)), weights_(weights) {
    Shape shape{weights.size(0), filters_};
    std::vector<Padding> padding;
    for (i64 i = 0; i < std::ssize(window); ++i) {
      const i64 taps = x.sizes().pin(weights.size(i + 2));
      const i64 period = axes_.emplace_back(window[i], taps, x.size(i + 2)).period;
      shape.insert(shape.end(), {ceil_divide(taps, period), period});
      padding.push_back({.high = round_up(taps, period) - weights.size(i + 2)});
    }
    weights_ = reshape(pad(weights, padding, scalar_like(weights, 0)), shape);
  }

  Value result() {
    Axes order{0, 1, rank() + 2};
    Shape shape{x_.size(0), filters_ * groups_};
    for (int i = 0; i < rank(); ++i) {
      order.insert(order.end(), {rank() + 3 + i, 2 + i});
      shape.push_back(axes_[i].count * axes_[i].stride);
    }
    Value y = reshape(transpose(all_phases(), order), shape);
    for (int i = 0; i < rank(); ++i) y = narrow(y, i + 2, axes_[i].skipped, axes_[i].length);
    return y;
  }

 private:
  [[nodiscard]] int rank() const { return static_cast<int>(axes_.size()); }

  /// As [N, groups, phases…, O / groups, q…], for the chosen runs of the first axes and all runs of the others.
  Value all_phases() {
    const int axis = static_cast<int>(chosen_.size());
    if (axis == rank()) return chosen_phases();
    std::vector<Value> parts;
    for (const PhaseRun& run : axes_[axis].runs) {
      chosen_.push_back(run);
      parts.push_back(all_phases());
      chosen_.pop_back();
    }
    return concat(parts, axis + 2);
  }

  [[nodiscard]] Value chosen_phases() const {
    Shape shape{x_.size(0), groups_};
    for (const PhaseRun& run : chosen_) shape.emplace_back(run.phases);
    shape.push_back(filters_);
    for (const PhasedAxis& axis : axes_) shape.push_back(axis.count);
    if (std::ranges::count(chosen_, 0, &PhaseRun::taps) > 0) return broadcast_to(scalar_like(x_, 0), shape);

    Value weights = weights_;
    Axes order(static_cast<std::size_t>(weights.rank()));
    order[rank() + 1] = 1;
    Shape joined{weights.size(0), filters_};
    std::vector<WindowAxis> window;
    for (int i = 0; i < rank(); ++i) {
      const auto& [phases, taps, first_tap, shift] = chosen_[i];
      const PhasedAxis& axis = axes_[i];
      weights = narrow(narrow(weights, (2 * i) + 2, 0, taps), (2 * i) + 3, first_tap, phases);
      order[i + 1] = (2 * i) + 3;
      order[rank() + 2 + i] = (2 * i) + 2;
      joined[1] = joined[1] * phases;
      joined.emplace_back(taps);
      const Expr low = axis.first - shift;
      const Expr high = x_.size(i + 2) + ((taps - 1) * axis.dilation) - low - axis.count;
      window.push_back({.dilation = axis.dilation, .padding = {low, high}});
    }
    return reshape(transposed_convolution(x_, reshape(transpose(weights, order), joined), window, groups_), shape);
  }

  Value x_;
  i64 groups_;
  Expr filters_;  ///< In a group.
  /// As [C, O / groups, then for each axis: tap of a phase, first tap].
  Value weights_;
  std::vector<PhasedAxis> axes_;
  std::vector<PhaseRun> chosen_;
};

}  // namespace

Value convolve_by_phases(Value x, Value weights, const std::vector<WindowAxis>& window, i64 groups) {
  return Polyphase(x, weights, window, groups).result();
}

}  // namespace fusile::ops
