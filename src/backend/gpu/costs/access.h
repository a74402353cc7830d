// Where a nest's loads and stores fall in memory, in plain numbers. The schedules prove the same of symbolic offsets,
// which would take too long for each nest that the planner asks about.
#pragma once

#include <optional>
#include <vector>

#include "nest/scheduler.h"

namespace fusile {

/// What the caches fetch at least, and what one of their tags covers.
inline constexpr double kSectorBytes = 32;
inline constexpr double kLineBytes = 128;

/// So many points of an axis: on average, so they need not be a whole number.
struct Stretch {
  int axis = 0;
  double points = 1;
  /// From one of them to the next.
  int step = 1;
};
using Box = std::vector<Stretch>;

struct Access {
  int tensor = 0;
  double element_bytes = 0;
  IndexSet axes = 0;
  /// The axes along which it gathers: their neighbouring points lie anywhere.
  IndexSet scattered = 0;
  /// What it gathers from: each position's own axis, whole, with the axes that the position follows.
  std::vector<std::pair<Stretch, IndexSet>> tables;
  /// In elements, by axis. Through a division it is the mean of the first steps.
  std::vector<double> strides;
  i64 start = 0;
  /// The divisions, minima and maxima in the offset, and the axes that they use.
  int divisions = 0;
  IndexSet divided = 0;

  /// What the points of `box` touch: so many runs of so many bytes. A gap of up to `gap_bytes` does not end a run.
  struct Runs {
    double count = 1;
    double bytes = 0;
  };
  [[nodiscard]] Runs runs_in(const Box& box, double gap_bytes) const;
  /// The same, if each gathered element lies apart from all others.
  [[nodiscard]] Runs separate_runs_in(Box box, double gap_bytes) const;
  /// The sectors or lines that they touch.
  [[nodiscard]] double units_in(const Box& box, double unit_bytes) const;
  /// The lines, on average over the places where such a box may start.
  [[nodiscard]] double lines_in(const Box& box) const;
};

/// A nest at the sizes of a setting.
class SizedNest {
 public:
  SizedNest(const Nest& nest, TensorTable tensors, const Setting& setting);

  [[nodiscard]] const Nest& nest() const { return nest_; }
  [[nodiscard]] const Setting& setting() const { return setting_; }
  [[nodiscard]] TensorTable tensors() const { return tensors_; }
  [[nodiscard]] const TensorFacts& tensor(int id) const { return tensors_[id]; }
  [[nodiscard]] const Access& load(TermId id) const { return loads_[id]; }
  [[nodiscard]] const Access& store(int position) const { return stores_[position]; }
  [[nodiscard]] double extent(int axis) const { return extents_[axis]; }
  [[nodiscard]] double points(IndexSet axes) const;

  /// From the outermost in memory to the innermost, as lowering will number them, but with `innermost` last.
  [[nodiscard]] std::vector<int> in_memory_order(IndexSet axes, int innermost = -1) const;
  /// The first `points` of a walk through `axes`, the outermost first.
  [[nodiscard]] Box first_points(std::span<const int> axes, double points) const;
  [[nodiscard]] Box whole(IndexSet axes) const;
  /// Whether each `width` neighbouring points of such a walk are one aligned vector.
  [[nodiscard]] bool is_vector(const Access& access, std::span<const int> axes, int width) const;

 private:
  [[nodiscard]] Access access_of(int tensor, DType dtype, const Expr& offset) const;

  const Nest& nest_;
  TensorTable tensors_;
  const Setting& setting_;
  std::vector<double> extents_;
  /// By term; those of other kinds have no axes.
  std::vector<Access> loads_;
  std::vector<Access> stores_;
};

}  // namespace fusile
