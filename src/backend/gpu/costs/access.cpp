#include "backend/gpu/costs/access.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <utility>

namespace fusile {
namespace {

// The steps over which a stride is averaged.
constexpr double kProbedSteps = 15;

/// The stride of each variable, if the offset is affine in them.
bool read_strides(const Expr& offset, std::span<const i64> sizes, Access& access) {
  bool is_affine = true;
  for (const Monomial& monomial : offset.monomials()) {
    auto stride = static_cast<double>(monomial.coefficient);
    int variable = -1;
    for (const AtomPtr& factor : monomial.factors) {
      if (factor->kind == AtomKind::Size) {
        stride *= static_cast<double>(sizes[factor->id]);
      } else if (factor->kind == AtomKind::Index && variable < 0) {
        variable = factor->id;
      } else {
        is_affine = false;
        access.divisions += factor->indices != 0 ? 1 : 0;
        access.divided |= factor->indices;
      }
    }
    if (variable >= 0) access.strides[variable] += stride;
  }
  return is_affine;
}

bool is_multiple(double value, int of) { return std::fmod(value, of) == 0; }

}  // namespace

Access::Runs Access::runs_in(const Box& box, double gap_bytes) const {
  const Runs apart = separate_runs_in(box, gap_bytes);
  if (tables.empty()) return apart;
  // No gather touches more than all that it picks from.
  Box whole = box;
  std::erase_if(whole, [&](const Stretch& stretch) { return contains(scattered, index_bit(stretch.axis)); });
  for (const auto& [table, axes] : tables) {
    const auto moves = [&, axes = axes](const Stretch& stretch) { return contains(axes, index_bit(stretch.axis)); };
    if (std::ranges::any_of(box, moves)) whole.push_back(table);
  }
  const Runs together = separate_runs_in(std::move(whole), gap_bytes);
  const auto touched = [&](const Runs& runs) { return runs.count * std::max(runs.bytes, gap_bytes); };
  return touched(together) < touched(apart) ? together : apart;
}

Access::Runs Access::separate_runs_in(Box box, double gap_bytes) const {
  const auto stride_of = [&](const Stretch& stretch) { return std::fabs(strides[stretch.axis]) * stretch.step; };
  std::ranges::sort(box, {}, stride_of);
  Runs runs{.bytes = element_bytes};
  // The latest axis that made more runs. Another may go over the same ones, as that of a window does.
  double pitch = 0;
  double points = 1;
  for (const Stretch& stretch : box) {
    const double step = stride_of(stretch) * element_bytes;
    if (contains(scattered, index_bit(stretch.axis))) {
      runs.count *= stretch.points;
    } else if (step <= std::max(runs.bytes, gap_bytes)) {
      runs.bytes += (stretch.points - 1) * step;
    } else if (step < pitch * points && std::fmod(step, pitch) == 0) {
      points += (stretch.points - 1) * step / pitch;
    } else {
      runs.count *= std::exchange(points, stretch.points);
      pitch = step;
    }
  }
  runs.count *= points;
  return runs;
}

double Access::units_in(const Box& box, double unit_bytes) const {
  const Runs runs = runs_in(box, unit_bytes);
  return runs.count * std::ceil(runs.bytes / unit_bytes);
}

double Access::lines_in(const Box& box) const {
  const Runs runs = runs_in(box, kLineBytes);
  double alignment = kLineBytes;
  const auto align_to = [&](double bytes) {
    while (alignment > element_bytes && std::fmod(bytes, alignment) != 0) alignment /= 2;
  };
  align_to(runs.bytes);
  for (const double stride : strides) {
    if (std::fabs(stride) * element_bytes >= runs.bytes) align_to(stride * element_bytes);
  }
  return runs.count * (1 + ((runs.bytes - alignment) / kLineBytes));
}

SizedNest::SizedNest(const Nest& nest, TensorTable tensors, const Setting& setting)
    : nest_(nest), tensors_(tensors), setting_(setting), loads_(nest.terms.size()) {
  extents_.reserve(nest.variables.size());
  for (const IndexVariable& variable : nest.variables) extents_.push_back(setting.count(variable.extent));
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    if (term.kind == TermKind::Load) loads_[id] = access_of(term.tensor, term.dtype, term.index);
  }
  for (const Store& store : nest.stores) {
    stores_.push_back(access_of(store.tensor, nest.terms[store.value].dtype, store.offset));
  }
}

Access SizedNest::access_of(int tensor, DType dtype, const Expr& offset) const {
  Access access{.tensor = tensor,
                .element_bytes = static_cast<double>(bytes_of(dtype)),
                .axes = nest_.axes_of(offset),
                .strides = std::vector<double>(extents_.size()),
                .start = offset.constant_part()};
  const bool is_affine = read_strides(offset, setting_.sizes, access);
  if (is_affine && access.axes == offset.indices()) return access;

  std::array<i64, kMaxIndices> point{};
  const i64 origin = evaluate(offset, setting_.sizes, point);
  for (const int id : ids_in(offset.indices())) {
    if (const TermId position = nest_.variables[id].position; position != kNoTerm) {
      access.scattered |= nest_.terms[position].free;
      access.tables.emplace_back(Stretch{id, extents_[id]}, nest_.terms[position].free);
    } else if (!is_affine) {
      const double steps = std::clamp(extents_[id] - 1, 1.0, kProbedSteps);
      point.at(id) = static_cast<i64>(steps);
      access.strides[id] = static_cast<double>(evaluate(offset, setting_.sizes, point) - origin) / steps;
      point.at(id) = 0;
    }
  }
  return access;
}

double SizedNest::points(IndexSet axes) const {
  if (nest_.ragged) return setting_.points(nest_, axes);
  double product = 1;
  for (; axes != 0; axes &= axes - 1) product *= extents_[std::countr_zero(axes)];
  return product;
}

std::vector<int> SizedNest::in_memory_order(IndexSet axes, int innermost) const {
  std::vector<int> order = ids_in(axes);
  if (order.size() < 2) return order;
  std::array<double, kMaxIndices> keys{};
  for (const std::vector<Access>* accesses : {&stores_, &loads_}) {
    for (const Access& access : *accesses) {
      for (IndexSet rest = access.axes & axes; rest != 0; rest &= rest - 1) {
        double& key = keys.at(std::countr_zero(rest));
        if (key == 0) key = std::fabs(access.strides[std::countr_zero(rest)]);
      }
    }
  }
  if (innermost >= 0) keys.at(innermost) = -1;
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-keys.at(axis), axis); });
  return order;
}

Box SizedNest::first_points(std::span<const int> axes, double points) const {
  Box box;
  for (const int axis : axes | std::views::reverse) {
    if (points <= 1) break;
    box.push_back({axis, std::min(points, extents_[axis])});
    points /= box.back().points;
  }
  return box;
}

Box SizedNest::whole(IndexSet axes) const {
  Box box;
  for (; axes != 0; axes &= axes - 1) box.push_back({std::countr_zero(axes), extents_[std::countr_zero(axes)]});
  return box;
}

bool SizedNest::is_vector(const Access& access, std::span<const int> axes, int width) const {
  double run = 1;
  IndexSet along = 0;
  for (const int axis : axes | std::views::reverse) {
    if (access.strides[axis] != run || contains(access.scattered, index_bit(axis))) break;
    run *= extents_[axis];
    along |= index_bit(axis);
  }
  if (!is_multiple(run, width) || access.start % width != 0) return false;
  for (IndexSet rest = access.axes & ~along & ~access.divided; rest != 0; rest &= rest - 1) {
    if (!is_multiple(access.strides[std::countr_zero(rest)], width)) return false;
  }
  return true;
}

}  // namespace fusile
