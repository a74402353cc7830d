// The threads of a workgroup that work on one row.
#pragma once

#include "backend/webgpu/schedule.h"

namespace fusile::webgpu {

/// Both numbers are powers of two. Neighbouring threads are in `stride` different teams.
struct Team {
  int size = 1;
  int stride = 1;

  [[nodiscard]] int span() const { return size * stride; }
  [[nodiscard]] Expr member(const Expr& thread) const { return mod(floor_div(thread, stride), size); }
  [[nodiscard]] Expr number(const Expr& thread) const {
    return (floor_div(thread, span()) * stride) + mod(thread, stride);
  }
};

/// A partial result: one variable, or two that go together.
using Partial = std::vector<std::pair<std::string, DType>>;

/// An array with an element for each thread. `number` tells apart those that are in use together.
std::string reserve_partials(Part& part, DType dtype, std::size_t number = 0);

/// Leaves the team's result, with the same bits, in the variables of each member. All threads of the workgroup must get
/// here. `merge` writes the code that adds in another member's values.
void write_join(const Task& task, Part& part, Team team, const Partial& partial,
                const std::function<void(std::span<const std::string>)>& merge);

}  // namespace fusile::webgpu
